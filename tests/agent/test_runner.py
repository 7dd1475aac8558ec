"""A plugin that is not bundled runs in its own runner, so its faults do not reach the host."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

from support.agent import SetupFailed
from support.cluster import run
from support.common import BUILT, is_alive, until


def process_of(agent, journal, plugin):
    """Calls the plugin, and returns the pid of the process that ran the hook."""
    agent.create({plugin: {"unique": len(journal.entries())}})
    return journal.entries(plugin=plugin)[-1]["pid"]


def test_only_a_bundled_or_trusted_plugin_runs_in_the_host(start_agent, journal):
    sections = {"second": {"in_process": True}, "env_vars": {"in_process": False}}
    agent = start_agent(config={"plugins": sections})
    runner = process_of(agent, journal, "first")
    assert psutil.Process(runner).name() == "rayenv-runner"
    assert process_of(agent, journal, "second") == agent.host_pid
    inside = {p.name for p in agent.call("ListPlugins").plugins if p.in_process}
    assert {"second", "pip"} <= inside and not {"first", "env_vars"} & inside
    assert agent.create_worker("w", {"env_vars": {"A": "\1 é"}}).env["A"] == "\1 é".encode()
    with pytest.raises(SetupFailed, match="it holds a NUL byte"):
        agent.create({"env_vars": {"A": "a\0b"}})
    agent.stop()
    assert not is_alive(runner)


def test_an_exception_that_reaches_the_host_fails_the_setup_each_time(start_agent, journal):
    agent = start_agent(config={"plugins": {"second": {"in_process": True}}})
    host = agent.host_pid
    for _ in range(2):
        with pytest.raises(SetupFailed, match="failed during the setup: told to throw past the"):
            agent.create({"first": {}, "second": {"throw_past_sdk": True}})
    assert journal.calls(hook="delete_env") == ["second.delete_env", "first.delete_env"] * 2
    assert agent.host_pid == host


@pytest.mark.parametrize("hook", ["create", "create_for_worker"])
@pytest.mark.parametrize(
    ("manner", "fate"),
    [("crash", r"died of signal 11 \(Segmentation fault\)"), ("exit", "exited with status 3")],
)
def test_a_plugin_that_dies_fails_its_own_call_and_is_restarted(agent, journal, hook, manner, fate):
    agent.create_worker("older", {"first": {}, "last": {}})
    before = [process_of(agent, journal, name) for name in ("first", "last")]
    with pytest.raises(grpc.RpcError, match=f"first: {hook} failed: the plugin's process {fate}"):
        agent.create_worker("w", {"first": {manner: hook}})
    assert process_of(agent, journal, "first") != before[0]
    assert process_of(agent, journal, "last") == before[1]
    # The new runner uses the facts to clean up after the old runner.
    agent.call("DeleteForWorker", worker_id="older")
    deletes = journal.entries(plugin="first", hook="delete_for_worker")
    expected = ["made for w"] * (hook == "create_for_worker") + ["made for older"]
    assert [entry["detail"] for entry in deletes] == expected


def test_a_plugin_that_hangs_past_its_deadline_is_killed(start_agent, journal):
    agent = start_agent(config={"worker_hook_timeout_seconds": 1})
    hung = process_of(agent, journal, "first")
    with pytest.raises(grpc.RpcError, match="first: create_for_worker timed out after 1 s"):
        agent.create_worker("w", {"first": {"stick": ["create_for_worker", "/never"]}})
    assert journal.wait_for(hook="delete_for_worker")["pid"] != hung
    assert not is_alive(hung)
    assert "was killed because create_for_worker went on for 3 s" in agent.all_logs()

    with pytest.raises(SetupFailed, match="timed out after 1 s, in the plugin last"):
        agent.create({"last": {"stick": ["create", "/never"]}}, setup_timeout_seconds=1)
    journal.wait_for(plugin="last", hook="delete_env")
    assert process_of(agent, journal, "last")


def test_a_schema_pattern_that_never_finishes_kills_only_the_runner(agent, journal):
    stuck = process_of(agent, journal, "first")
    with pytest.raises(SetupFailed, match="timed out after 1 s, in the plugin first"):
        agent.create({"first": {"slow": "a" * 60 + "_"}}, setup_timeout_seconds=1)
    until(lambda: not is_alive(stuck))
    assert process_of(agent, journal, "first") != stuck


def test_a_plugins_death_ends_its_command_and_frees_its_store_entry(agent, journal, folder):
    command = [
        "sh",
        "-c",
        f"echo $$ >{folder}/pid.new; mv {folder}/pid.new {folder}/pid; sleep 600",
    ]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(agent.create, {"first": {"run": command}})
        building = pool.submit(agent.create, {"first": {"store": "k", "wait": ["build", "/never"]}})
        until((folder / "pid").exists)
        os.kill(journal.wait_for(hook="build")["pid"], signal.SIGKILL)
        for call in (running, building):
            with pytest.raises(SetupFailed, match="first: create failed: .* died of signal 9"):
                call.result()
    assert not is_alive(int((folder / "pid").read_text()))
    agent.create({"first": {"store": "k"}})
    assert len(journal.entries(hook="build")) == 2


def test_a_plugin_whose_file_is_now_another_plugin_is_not_restarted(start_agent, folder):
    file = shutil.copy(BUILT / "first.so", folder)
    agent = start_agent({"RAY_RUNTIME_ENV_PLUGIN_FIRST": file})
    os.replace(shutil.copy(BUILT / "last.so", folder), file)
    with pytest.raises(SetupFailed, match="exited with status 3"):
        agent.create({"first": {"exit": "create"}})
    with pytest.raises(SetupFailed, match="first: cannot be restarted: .* is now another plugin"):
        agent.create({"first": {}})


def test_a_crash_in_init_stops_the_start_and_names_the_plugin(folder):
    (folder / "node.yaml").write_text(
        f"plugins: {{first: {{load: {BUILT}/first.so, options: {{fail: crash}}}}}}"
    )
    result = run("rayenv", "plugins", env={"RAYENV_CONFIG": str(folder / "node.yaml")})
    assert result.returncode == 1
    assert "first: init failed: the plugin's process died of signal 11" in result.stderr
