"""The per-worker hooks, through the launcher and through gRPC."""

import contextlib
import json
import os
import signal
import stat
import subprocess
import sys

import grpc
import pytest

from support.agent import SetupFailed
from support.common import is_alive, until

pytestmark = pytest.mark.parametrize("in_process", [False, True], ids=["runner", "in_process"])

TWO = {"first": {"worker_env": {"MINE": "1"}}, "last": {}}
DELETES = ["last.delete_for_worker", "first.delete_for_worker"]


def running(agent, worker_id, env):
    worker = agent.launch(worker_id, agent.create(env), "echo up; read line")
    assert worker.stdout.readline() == "up\n"
    return worker


def test_hooks_finish_before_the_worker_runs_and_deletes_follow_sigkill(agent, journal):
    worker = agent.launch("w", agent.create(TWO), f"echo $$ $MINE $(wc -l <{journal.path}); read x")
    assert worker.stdout.readline().split() == [str(worker.pid), "1", "10"]
    assert journal.calls(worker="w") == [
        *("first.create_for_worker", "last.create_for_worker"),
        *("first.wrap_worker", "last.wrap_worker"),
        *("first.attach_worker", "last.attach_worker"),
    ]
    assert (
        journal.wait_for(hook="attach_worker")["detail"] == agent.workers()["w"].pid == worker.pid
    )

    agent.delete(TWO)
    assert len(agent.envs_in_use()) == 1, "a live worker keeps its env"
    worker.kill()
    journal.wait_for(plugin="first", hook="delete_env")
    assert journal.calls()[10:] == [*DELETES, "last.delete_env", "first.delete_env"]
    until(lambda: not agent.workers())


def test_a_worker_with_no_env_gets_no_hook_unless_a_plugin_asks(start_agent, journal):
    agent = start_agent(config={"plugins": {"last": {"options": {"every_worker": True}}}})
    assert agent.launch("w", None, "echo $0").communicate()[0] == "--ray_worker_id=w\n"
    journal.wait_for(hook="delete_for_worker")
    assert {entry["plugin"] for entry in journal.entries()} == {"last"}


def test_wrappers_see_every_edit_and_run_outermost(agent, journal):
    env = {"first": {"wrap": ["env", "WRAPPED=it's so"]}, "last": {"worker_env": {"LATE": "1"}}}
    assert agent.launch("w", agent.create(env), "echo $WRAPPED").communicate()[0] == "it's so\n"
    assert journal.wait_for(plugin="first", hook="wrap_worker")["detail"]["env"] == {"LATE": "1"}


@pytest.mark.parametrize(
    ("hook", "undone"),
    [
        ("create_for_worker", ["second", "first"]),
        ("wrap_worker", ["last", "second", "first"]),
        ("attach_worker", ["last", "second", "first"]),
    ],
)
def test_a_failing_hook_is_undone_and_the_worker_never_runs(agent, journal, hook, undone):
    context = agent.create({"first": {}, "second": {"fail": hook}, "last": {}})
    output, errors = agent.launch("w", context, "echo ran").communicate()
    assert (output, errors) == ("", f"rayenv-launch: second: told to fail in {hook}\n")
    assert [entry["plugin"] for entry in journal.entries(hook="delete_for_worker")] == undone
    assert not agent.workers()


def test_a_workers_start_does_not_set_up_a_released_env_again(agent, journal):
    context = agent.create(TWO)
    agent.delete(TWO)
    journal.wait_for(plugin="first", hook="delete_env")
    calls = journal.calls()
    output, errors = agent.launch("w", context, "echo ran").communicate()
    assert output == "" and "was released before its worker started" in errors
    assert journal.calls() == calls


def test_a_hook_that_hangs_times_out_and_is_undone_when_it_returns(start_agent, journal, folder):
    agent = start_agent(config={"worker_hook_timeout_seconds": 1})
    env = {"first": {}, "last": {"stick": ["create_for_worker", str(folder / "go")]}}
    errors = agent.launch("w", agent.create(env), "echo ran").communicate()[1]
    assert "last: create_for_worker timed out after 1 s" in errors
    assert journal.calls(hook="delete_for_worker") == ["first.delete_for_worker"]
    (folder / "go").touch()
    assert journal.wait_for(plugin="last", hook="delete_for_worker")["detail"] == "made for w"


def test_deletes_run_for_a_launcher_that_is_killed_during_the_hooks(agent, journal, folder):
    env = {"first": {"wait": ["create_for_worker", str(folder / "go")]}}
    worker = agent.launch("w", agent.create(env), "echo ran")
    journal.wait_for(hook="create_for_worker")
    worker.kill()
    worker.wait()
    (folder / "go").touch()
    journal.wait_for(hook="delete_for_worker")
    assert journal.calls(hook="attach_worker") == []


def test_a_failing_delete_does_not_stop_other_plugins_deletes(agent, journal):
    running(agent, "w", {"first": {}, "last": {"fail": "delete_for_worker"}}).kill()
    until(lambda: not agent.workers())
    assert journal.calls(hook="delete_for_worker") == DELETES
    assert "last: told to fail in delete_for_worker" in agent.all_logs()


def test_deletes_run_when_the_raylet_kills_the_agent(agent, journal, folder):
    worker = running(agent, "w", TWO)
    agent.stop()
    assert worker.wait() == -signal.SIGKILL
    assert journal.calls()[-4:] == [*DELETES, "last.delete_env", "first.delete_env"]
    assert not agent.sockets.exists()
    assert list(folder.glob("cache/workers/*/*")) == []


def test_the_agent_ends_when_the_raylets_pipe_closes(agent):
    agent.process.stdin.close()
    assert agent.process.wait(60) == 0


def test_without_rays_pipe_check_the_agent_follows_the_raylets_process(start_agent):
    with subprocess.Popen(["sleep", "600"]) as raylet:
        variables = {"RAY_enable_pipe_based_agent_to_parent_health_check": "0"}
        try:
            agent = start_agent({**variables, "RAY_RAYLET_PID": str(raylet.pid)})
            agent.process.stdin.close()
            assert agent.shell({}, "echo served") == "served"
        finally:
            raylet.kill()
    assert agent.process.wait(60) == 0


def test_the_next_start_replays_a_dead_nodes_deletes_only(start_agent, journal, folder):
    live, doomed = start_agent(), start_agent()
    workers = [running(live, "spared", TWO), running(doomed, "lost", TWO)]
    doomed.kill_whole()
    workers[1].kill()
    (record,) = folder.glob("cache/workers/*/*/lost.json")
    assert json.loads(record.read_text())["format"] == 1
    assert stat.S_IMODE(record.stat().st_mode) == 0o600
    (record.parent / "damaged.json").write_text("{")

    start_agent()
    until(lambda: not record.parent.exists())
    assert journal.calls(hook="delete_for_worker") == DELETES
    assert journal.wait_for(hook="delete_for_worker")["detail"] == "made for lost"
    assert is_alive(workers[0].pid)
    workers[0].kill()


def test_grpc_calls_are_safe_to_repeat(agent, journal):
    env = {**TWO, "env_vars": {"A": "$BASE"}}
    launches = [agent.create_worker("w", env, args=["x.py"], env={"BASE": "b"}) for _ in range(2)]
    assert launches[0] == launches[1]
    assert dict(launches[0].env) == {"A": b"b", "BASE": b"b", "MINE": b"1"}
    assert launches[0].argv[1:] == ["x.py"]
    agent.call("UpdateForWorker", worker_id="w", job_id="07000000", grant={"CPU": 0.5})
    update = journal.wait_for(hook="update_for_worker")
    assert (update["job"], update["detail"]) == ("07000000", {"CPU": 0.5})
    for _ in range(2):
        agent.call("DeleteForWorker", worker_id="w")
    assert len(journal.calls(hook="create_for_worker")) == 2
    assert journal.calls(hook="delete_for_worker") == DELETES
    until(lambda: not agent.envs_in_use())


def test_a_process_attached_through_grpc_is_watched(agent, journal):
    agent.create_worker("w", TWO)
    with subprocess.Popen(["sleep", "600"]) as process:
        for _ in range(2):
            agent.call("AttachWorker", worker_id="w", pid=process.pid)
        process.kill()
    until(lambda: not agent.workers())
    assert len(journal.calls(hook="attach_worker")) == 2
    assert journal.calls(hook="delete_for_worker") == DELETES


def test_only_a_plugin_that_follows_a_worker_is_told_of_tasks_and_puts(agent, journal):
    env = {"first": {"follow": 1}, "second": {"follow": 2}, "last": {}}
    launch = agent.create_worker("w", env)
    assert launch.report_tasks and launch.report_puts

    def told(grant, **activity):
        before = len(journal.entries())
        retire = agent.call("UpdateForWorker", worker_id="w", grant=grant, **activity).retire
        return [entry["plugin"] for entry in journal.entries()[before:]], retire

    assert told({"CPU": 1}) == (["first", "second", "last"], False)
    assert told({"CPU": 1}, put_pending_bytes=5) == (["second"], False)
    assert told({"CPU": 1}, put_pending_bytes=5, idle=True) == (["first"], False)
    with pytest.raises(grpc.RpcError, match="second: retire needs RAYENV_FOLLOW_TASKS"):
        told({"retire": 1}, idle=True)


def test_a_live_worker_is_inspected_periodically_and_for_each_listing(agent, journal):
    agent.create_worker("w", {"first": {"follow": 0}})
    assert "looks" not in agent.workers()["w"].facts
    with subprocess.Popen(["sleep", "600"]) as process:
        agent.call("AttachWorker", worker_id="w", pid=process.pid)
        journal.wait_for(hook="inspect_worker")
        earlier, later = (dict(agent.workers()["w"].facts) for _ in range(2))
        process.kill()
    assert len(later["looks"]) > len(earlier["looks"])
    assert ".hidden" not in later


def test_bad_grpc_calls_fail_with_their_cause_and_leave_no_worker(agent):
    agent.create_worker("w", TWO)
    for call, message in [
        (lambda: agent.create_worker("", TWO), "worker_id must not be empty"),
        (lambda: agent.create_worker("../x", TWO), "worker_id must be at most"),
        (lambda: agent.create_worker("w", {"first": 1}), "exists with another env"),
        (lambda: agent.create_worker("v", {"pip": 1}), "pip must be a list"),
        (lambda: agent.call("UpdateForWorker", worker_id="v"), "there is no worker v"),
        (lambda: agent.call("AttachWorker", worker_id="w", pid=0), "cannot watch process 0"),
    ]:
        with pytest.raises(grpc.RpcError, match=message):
            call()
    assert list(agent.workers()) == ["w"]
    agent.call("DeleteForWorker", worker_id="w")
    until(lambda: not agent.envs_in_use())


def test_a_grpc_caller_that_gives_up_leaves_no_worker(agent, journal, folder):
    env = {"first": {"wait": ["create", str(folder / "go")]}}
    with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
        agent.create_worker("w", env, timeout=1)
    agent.call("DeleteForWorker", worker_id="w")
    (folder / "go").touch()
    journal.wait_for(hook="delete_env")
    assert journal.calls(hook="create_for_worker") == []


def test_three_failed_worker_starts_fail_the_env_temporarily(agent):
    env = {"first": {"fail": "attach_worker"}}
    for number in range(3):
        command = [sys.executable, "setup_worker.py", os.devnull, f"--worker-id=w{number}"]
        context = f"--serialized-runtime-env-context={agent.create(env)}"
        assert subprocess.run([*agent.launcher, *command, context]).returncode == 1
    with pytest.raises(SetupFailed, match="keep failing to start.*told to fail in attach_worker"):
        agent.create(env)
    assert [env.references for env in agent.envs_in_use()] == [3]

    def attempt():
        with contextlib.suppress(SetupFailed):
            return agent.create(env)

    until(attempt)


def test_the_sockets_are_private(agent):
    assert stat.S_IMODE(agent.sockets.stat().st_mode) == 0o700
    assert agent.call("GetNode").grpc_socket == str(agent.sockets / "grpc")


def test_a_cpp_worker_whose_command_cannot_run_fails_the_raylets_next_request(agent):
    env = {"env_vars": {"A": "1"}}
    command = ["python", "setup_worker.py", "/no/worker", "--ray_worker_id=w", "--language=CPP"]
    context = f"--serialized-runtime-env-context={agent.create(env)}"
    assert subprocess.run([*agent.launcher, *command, context]).returncode == 1
    until(lambda: "could not start" in agent.all_logs())
    with pytest.raises(SetupFailed, match="cannot run /no/worker"):
        agent.create(env)
