"""The lifetime of an env: references, shared setups, time-outs, rollback and setup logs."""

import fcntl
import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from support.agent import MESSAGES, SetupFailed
from support.common import until

pytestmark = pytest.mark.parametrize("in_process", [False, True], ids=["runner", "in_process"])


def references(agent):
    return [env.references for env in agent.envs_in_use()]


def test_hooks_run_by_priority_then_name_and_deletes_in_reverse(agent, journal):
    env = {"last": {}, "second": {}, "first": {}}
    agent.create(env)
    agent.delete(env)
    journal.wait_for(plugin="first", hook="delete_env")
    assert journal.calls() == [
        *("first.validate", "second.validate", "last.validate"),
        *("first.create", "second.create", "last.create"),
        *("last.delete_env", "second.delete_env", "first.delete_env"),
    ]


def test_a_configured_priority_changes_the_plugin_order(start_agent):
    agent = start_agent(config={"plugins": {"last": {"priority": 0}}})
    names = [plugin.name for plugin in agent.call("ListPlugins").plugins]
    assert " ".join(names) == (
        "last env_vars container working_dir first second uv pip conda py_modules py_executable"
        " java_jars nsight rocprof_sys cgroup"
    )


def test_two_json_spellings_of_an_env_share_one_reference_count(agent, journal):
    spaced, compact = b'{"first": {"x": "\\u00e9"}}', '{"first":{"x":"é"}}'.encode()
    assert agent.create(spaced) == agent.create(compact)
    (state,) = agent.info().runtime_env_states
    assert (json.loads(state.runtime_env), state.ref_cnt, state.success) == (
        json.loads(spaced),
        2,
        True,
    )
    agent.delete(spaced)
    assert references(agent) == [1]
    agent.delete(compact)
    journal.wait_for(hook="delete_env")
    assert journal.calls(hook="create") == ["first.create"]
    with pytest.raises(SetupFailed, match="no reference"):
        agent.delete(compact)


def test_get_runtime_envs_info_honours_its_limit(agent):
    for number in range(3):
        agent.create({"first": number})
    assert (len(agent.info(limit=2).runtime_env_states), agent.info(limit=2).total) == (2, 3)
    assert len(agent.info(limit=-1).runtime_env_states) == 3


def test_requests_share_one_setup_and_a_slow_setup_blocks_nothing(agent, journal, folder):
    slow = {"first": {"wait": ["create", str(folder / "go")]}}
    with ThreadPoolExecutor(30) as pool:
        waiters = [pool.submit(agent.create, slow) for _ in range(30)]
        until(lambda: references(agent) == [30])
        agent.create({"first": "quick"})
        agent.delete({"first": "quick"})
        assert agent.launch("w", None, "echo started").communicate()[0] == "started\n"
        assert not any(waiter.done() for waiter in waiters)
        (folder / "go").touch()
        assert len({waiter.result() for waiter in waiters}) == 1
    assert len(journal.calls(hook="create")) == 2
    assert references(agent) == [30]


def test_different_envs_share_one_store_entry(agent, journal, folder):
    def env(number):
        return {"first": {"store": "key", "wait": ["build", str(folder / "go")], "n": number}}

    with ThreadPoolExecutor() as pool:
        waiters = [pool.submit(agent.create, env(number)) for number in range(3)]
        until(lambda: len(journal.calls(hook="create")) == 3)
        (folder / "go").touch()
        assert len({waiter.result() for waiter in waiters}) == 3
    (build,) = journal.entries(hook="build")
    assert {env.facts["folder"] for env in agent.envs_in_use()} == {build["detail"]}


def test_a_store_entry_is_evicted_only_when_unused(start_agent, journal):
    agent = start_agent(config={"store_size": "1B"})
    env = {"first": {"store": "key"}}
    agent.create(env)
    entry = Path(journal.wait_for(hook="build")["detail"])
    assert (entry / "data").exists()
    agent.delete(env)
    assert journal.wait_for(hook="evict")["detail"] == "key"
    until(lambda: not entry.exists())


@pytest.mark.parametrize("manner", ["fail", "throw"])
def test_a_failed_create_is_undone_in_reverse_and_not_cached(agent, journal, manner):
    for _ in range(2):
        with pytest.raises(SetupFailed, match=rf"^\[Node 127.0.0.1\] second: told to {manner}"):
            agent.create({"first": {}, "second": {manner: "create"}, "last": {}})
    calls = [call for call in journal.calls() if "validate" not in call]
    assert calls == ["first.create", "second.create", "second.delete_env", "first.delete_env"] * 2
    (state,) = agent.info().runtime_env_states
    assert (state.ref_cnt, state.success, "told to" in state.error) == (0, False, True)


def test_a_timeout_cancels_the_build_and_leaves_no_entry(agent, journal, folder):
    env = {"first": {"store": "key", "wait": ["build", str(folder / "go")]}}
    with pytest.raises(SetupFailed, match="(?s)timed out after 1 s.*first.*setup_timeout_seconds"):
        agent.create(env, setup_timeout_seconds=1)
    journal.wait_for(hook="delete_env")
    assert not Path(journal.wait_for(hook="build")["detail"]).exists()
    assert references(agent) == []
    (folder / "go").touch()
    agent.create(env, setup_timeout_seconds=-1)
    assert references(agent) == [1]


def test_a_hook_that_ignores_cancelling_times_out_and_setups_never_overlap(agent, journal, folder):
    env = {"first": {"stick": ["create", str(folder / "go")]}}
    for place in ("in the plugin first", "earlier setup"):
        with pytest.raises(SetupFailed, match=f"timed out.*{place}"):
            agent.create(env, setup_timeout_seconds=1)
    (folder / "go").touch()
    agent.create(env)
    calls = [call for call in journal.calls() if "validate" not in call]
    assert calls == ["first.create", "first.delete_env", "first.create"]


def test_a_reply_that_nobody_receives_leaks_no_reference(agent, journal, folder):
    env = json.dumps({"first": {"wait": ["create", str(folder / "go")]}}).encode()
    request = MESSAGES["ray.rpc.GetOrCreateRuntimeEnvRequest"](serialized_runtime_env=env)
    body = request.SerializeToString()
    head = f"POST /get_or_create_runtime_env HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", agent.port)) as connection:
        connection.sendall(head.encode() + body)
        journal.wait_for(hook="create")
    (folder / "go").touch()
    journal.wait_for(hook="delete_env")
    assert references(agent) == []


def test_a_field_may_be_given_under_plugins(agent):
    launch = agent.create_worker("w", {"plugins": {"first": {"env": {"X": "1"}}}})
    assert launch.env["X"] == b"1"


def test_a_list_named_plugins_is_treated_as_an_unknown_field(agent):
    assert agent.shell({"plugins": ["first"], "env_vars": {"X": "1"}}, "echo $X") == "1"
    assert "no plugin knows the runtime_env field 'plugins'" in agent.all_logs()


def test_ray_client_gets_a_context_that_rays_shim_can_run(agent, folder):
    place = folder / "it's a $place"
    place.mkdir()
    env = {"working_dir": f"local://{place}", "env_vars": {"A": "${RAY_TMPDIR}/a"}}
    context = json.loads(agent.create(env, "ray_client_server_23000", source="client_server"))
    assert len(context) == 5
    assert context["env_vars"]["A"] == "${RAY_TMPDIR}/a"
    code = """-c 'import os; print(os.getcwd(), os.environ["PYTHONPATH"], sep="|")'"""
    command = " ".join([*context["command_prefix"], "exec", context["py_executable"], code])
    assert subprocess.check_output(["bash", "-c", command], text=True) == f"{place}|{place}\n"
    assert references(agent) == [0]


def test_setup_logs_go_to_the_jobs_file_and_to_log_files(start_agent):
    agent = start_agent(config={"log_level": "error"})
    agent.create({"first": {"notify": "look here"}}, "02000000", log_files=["mine.log"])
    for name in ("runtime_env_setup-02000000.log", "mine.log"):
        assert "first: look here" in (agent.logs / name).read_text()

    def open_files():
        return [Path(file.path).name for file in psutil.Process(agent.host_pid).open_files()]

    assert "runtime_env_agent.log" in open_files()
    until(lambda: "mine.log" not in open_files())


def test_a_log_file_that_stalls_holds_up_no_other_env(agent, folder):
    """Opening a leased file blocks until the lease is given up, as a stalled mount would."""
    (folder / "stalled.log").touch()
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    with ThreadPoolExecutor() as pool:
        with open(folder / "stalled.log") as file:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            stalled = pool.submit(agent.create, {"first": 1}, log_files=[file.name])
            until(lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_UNLCK)
            assert agent.create({"first": 2})
            assert not stalled.done()
        assert stalled.result()


def test_a_plugin_can_rewrite_the_env_for_the_later_plugins(agent):
    env = {"first": {"rewrite": {"last": {"env": {"A": "new"}}}}, "last": {"env": {"A": "old"}}}
    assert agent.shell(env, "echo $A") == "new"
