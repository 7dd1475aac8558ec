"""The host dies, and the supervisor starts a new host."""

import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from support.agent import SetupFailed
from support.cluster import run
from support.common import TIMEOUT_S, is_alive, make_wheel, make_zip, until

TWO = {"first": {"worker_env": {"MINE": "1"}}, "last": {}}
DELETE = "delete_for_worker"
DELETES = ["last.delete_for_worker", "first.delete_for_worker"]


def running(agent, worker_id, context, script="echo up; read line"):
    worker = agent.launch(worker_id, context, script)
    assert worker.stdout.readline() == "up\n"
    return worker


@pytest.fixture
def stalled_pip(web, folder):
    """Yields a pip env and an event. The env's install blocks until the event is set."""
    env = {"pip": ["--index-url " + web.publish(make_wheel(folder, "tool")), "tool==1.0"]}
    page, release = web.files["/simple/tool/"], threading.Event()
    web.files["/simple/tool/"] = lambda: release.wait() and page
    yield env, release
    release.set()


def installers_of(agent):
    children = psutil.Process(agent.host_pid).children(recursive=True)
    return [child.pid for child in children if "install" in child.cmdline()]


def test_an_install_is_replayed_and_its_old_installer_killed(agent, web, stalled_pip):
    env, release = stalled_pip
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(agent.create, env)
        until(lambda: web.requests)
        (installer,) = installers_of(agent)
        agent.kill_host()
        assert not is_alive(installer)
        release.set()
        answer.result()
    assert [each.references for each in agent.envs_in_use()] == [1]
    assert agent.shell(env, "tool") == "1.0"
    until(lambda: len(agent.stored("pip")) == 1)


def test_a_new_agent_kills_only_the_installer_of_a_dead_agent(start_agent, web, stalled_pip):
    live, doomed = start_agent(), start_agent()
    with ThreadPoolExecutor() as pool:
        pool.submit(doomed.create, stalled_pip[0])
        until(lambda: web.requests)
        pool.submit(live.create, {"pip": [*stalled_pip[0]["pip"], "--pre"]})
        until(lambda: len(web.requests) == 2)
        (orphan,), (spared,) = installers_of(doomed), installers_of(live)
        doomed.kill_whole()
        assert is_alive(orphan)
        start_agent()
        assert (is_alive(orphan), is_alive(spared)) == (False, True)
        stalled_pip[1].set()


@pytest.mark.parametrize("in_process", [False, True])
def test_references_envs_and_workers_pass_to_the_next_host(agent, journal):
    context = [agent.create(TWO) for _ in range(3)][0]
    agent.delete(TWO)
    stays, dies = (running(agent, name, context) for name in ("stays", "dies"))
    os.kill(agent.host_pid, signal.SIGSTOP)
    dies.kill()
    dies.wait()
    agent.kill_host()
    until(lambda: journal.calls(worker="dies", hook="delete_for_worker") == DELETES)
    assert [env.references for env in agent.envs_in_use()] == [2]
    assert agent.workers()["stays"].facts["first.fact"] == "made for stays"

    later = running(agent, "later", context, "[ $MINE = 1 ] && echo up")
    agent.kill_host()
    assert journal.calls(hook="create") == ["first.create", "last.create"]
    for worker in (stays, later):
        worker.kill()
        worker.wait()
    for _ in range(2):
        assert not journal.calls(hook="delete_env")
        agent.delete(TWO)
    until(lambda: journal.calls(hook="delete_env") == ["last.delete_env", "first.delete_env"])
    assert journal.calls(worker="stays", hook="delete_for_worker") == DELETES
    with pytest.raises(SetupFailed, match="no reference"):
        agent.delete(TWO)


def test_a_used_project_and_store_entry_survive_a_host_restart_and_a_prune(start_agent, folder):
    agent = start_agent()
    env = {"working_dir": make_zip(folder / "a.zip", {"file": "x"}), "first": {"store": "key"}}
    place = Path(agent.shell(env, "touch mine; pwd"))
    entry = Path(agent.envs_in_use()[0].facts["folder"])
    agent.create(env, job="02000000")  # A second job uses the same env.
    os.kill(agent.process.pid, signal.SIGSTOP)
    os.kill(agent.host_pid, signal.SIGKILL)
    assert run("rayenv", "cache", "prune", env={"RAYENV_CACHE_DIR": str(agent.cache)}).stdout
    os.kill(agent.process.pid, signal.SIGCONT)
    assert (entry / "data").exists()
    agent.await_next_host()
    assert agent.shell({**env, "env_vars": {"A": "1"}}, "pwd; ls mine") == f"{place}\nmine"


@pytest.mark.parametrize("hook", ["create", "create_for_worker", "attach_worker"])
def test_hooks_that_were_cut_short_are_undone_before_the_next_try(agent, journal, folder, hook):
    env = {"first": {}, "last": {"wait": [hook, str(folder / "gate")]}}
    with ThreadPoolExecutor() as pool:
        output = pool.submit(agent.shell, env, "echo ran")
        journal.wait_for(plugin="last", hook=hook)
        agent.kill_host()
        until(lambda: len(journal.entries(plugin="last", hook=hook)) == 2)
        (folder / "gate").touch()
        assert output.result() == "ran"
    undo = "delete_env" if hook == "create" else "delete_for_worker"
    hooks = [each["hook"] for each in journal.entries(plugin="first")]
    assert [each for each in hooks if each in (hook, undo)][:3] == [hook, undo, hook]


def test_secrets_stay_hidden_under_the_next_host(agent):
    env = {"env_vars": {"API_KEY": "hunter2-hunter2"}, "first": {"wrap": ["/hunter2-hunter2"]}}
    context = agent.create(env)
    agent.kill_host()
    agent.launch("w", context, "true").communicate()
    until(lambda: "cannot run /${API_KEY}" in agent.all_logs())
    assert "hunter2" not in agent.all_logs()


@pytest.mark.parametrize("in_process", [True])
@pytest.mark.parametrize("manner", ["crash", "exit"])
def test_a_request_that_keeps_crashing_the_host_is_failed(agent, journal, folder, manner):
    slow = {"first": {"wait": ["create", str(folder / "gate")]}} if manner == "crash" else {}
    with ThreadPoolExecutor() as pool:
        innocent = pool.submit(agent.create, slow)
        with pytest.raises(SetupFailed, match="last: create for env .* crashed the agent 3 times"):
            agent.create({"last": {manner: "create"}})
        (folder / "gate").touch()
        innocent.result()
    assert len(journal.entries(plugin="last", hook="create")) == 3
    agent.await_next_host()
    assert agent.shell({"last": {}}, "echo served") == "served"


@pytest.mark.parametrize("in_process", [True])
def test_a_delete_that_keeps_crashing_the_host_is_given_up(agent, journal):
    assert agent.shell({"first": {}, "last": {"crash": "delete_for_worker"}}, "echo ran") == "ran"
    journal.wait_for(plugin="first", hook="delete_for_worker")
    assert len(journal.entries(plugin="last", hook="delete_for_worker")) == 3
    agent.await_next_host()


@pytest.mark.parametrize("in_process", [True])
def test_many_deletes_that_crash_do_not_end_the_node(agent, journal):
    envs = [{"first": {"n": number}, "last": {"crash": "delete_for_worker"}} for number in range(4)]
    workers = [running(agent, f"w{n}", agent.create(env)) for n, env in enumerate(envs)]
    for worker in workers:
        worker.kill()
    until(lambda: len({e["worker"] for e in journal.entries(plugin="first", hook=DELETE)}) == 4)
    assert agent.shell({"last": {}}, "echo served") == "served"


def test_a_dead_hosts_runner_does_not_go_on_with_its_hook(agent, journal, folder):
    with ThreadPoolExecutor() as pool:
        pool.submit(agent.create, {"first": {"stick": ["create", str(folder / "gate")]}})
        runner = journal.wait_for(hook="create")["pid"]
        agent.kill_host()
        was_alive = is_alive(runner)
        (folder / "gate").touch()
    assert not was_alive


def test_a_host_that_dies_while_it_stops_is_not_replaced(agent, journal):
    worker = running(agent, "w", agent.create({"first": {"stick": [DELETE, "/never"]}}))
    worker.kill()
    journal.wait_for(hook=DELETE)
    os.kill(agent.host_pid, signal.SIGTERM)
    until(lambda: run("rayenv", "status").returncode == 1)
    os.kill(agent.host_pid, signal.SIGKILL)
    assert agent.process.wait(60) == 1


def test_a_request_that_outlives_ten_hosts_is_failed(agent, journal):
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(agent.create, {"first": {"wait": ["create", "/never"]}})
        for count in range(1, 11):
            until(lambda count=count: len(journal.entries(hook="create")) == count)
            agent.kill_host()
        with pytest.raises(SetupFailed, match="the agent died 10 times"):
            answer.result()


def test_the_node_ends_if_no_host_can_start(start_agent, journal, folder):
    variables = journal.variables()
    copy = folder / "first.so"
    copy.write_bytes(Path(variables["RAY_RUNTIME_ENV_PLUGIN_FIRST"]).read_bytes())
    agent = start_agent({"RAY_RUNTIME_ENV_PLUGIN_FIRST": str(copy)})
    copy.unlink()
    os.kill(agent.host_pid, signal.SIGKILL)
    assert agent.process.wait(60) == 1


def test_the_supervisor_never_hangs_under_many_short_connections(agent):
    request = b"POST /get_runtime_envs_info HTTP/1.1\r\nConnection: close\r\n\r\n"
    for _ in range(5000):
        address = ("127.0.0.1", agent.port)
        clients = [socket.create_connection(address, TIMEOUT_S) for _ in range(3)]
        for client in clients:
            client.sendall(request)
        for client in clients:
            with client:
                assert client.recv(1000).startswith(b"HTTP/1.1 200")
