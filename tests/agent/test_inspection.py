"""A slow inspect_worker hook does not harm its worker, other workers or the plugin."""

import contextlib
import subprocess

import pytest

from support.common import is_alive, until

INSPECT = "inspect_worker"


@pytest.fixture
def attach(folder):
    """Gives an agent a worker whose process lives until the test ends."""
    with contextlib.ExitStack() as stack:

        def attach(agent, worker_id, env):
            agent.create_worker(worker_id, env)
            process = stack.enter_context(subprocess.Popen(["sleep", "600"]))
            stack.callback(process.kill)
            agent.call("AttachWorker", worker_id=worker_id, pid=process.pid)
            return process

        yield attach
        (folder / "gate").touch()


def slow_probe(folder, manner):
    return {"follow": 0, manner: [INSPECT, str(folder / "gate")]}


@pytest.mark.parametrize("in_process", [False, True])
def test_an_inspection_past_its_timeout_deletes_and_kills_nothing(
    start_agent, journal, folder, attach
):
    agent = start_agent(config={"worker_hook_timeout_seconds": 1})
    attach(agent, "slow", {"first": slow_probe(folder, "stick"), "last": {"follow": 0}})
    plugin_pid = journal.wait_for(plugin="first", hook=INSPECT)["pid"]
    # Four inspections take longer than the time-out plus the grace period. Any other hook that ran
    # for so long would get its runner killed.
    until(lambda: len(journal.entries(plugin="last", hook=INSPECT)) >= 4)
    assert len(journal.entries(plugin="first", hook=INSPECT)) == 1
    assert is_alive(plugin_pid)
    agent.call("UpdateForWorker", worker_id="slow", grant={"CPU": 1})
    assert len(journal.entries(hook="update_for_worker")) == 2
    assert "first: inspect_worker has run for more than 1 s" in agent.all_logs()

    (folder / "gate").touch()
    until(lambda: len(journal.entries(plugin="first", hook=INSPECT)) > 1)
    assert journal.entries(hook="delete_for_worker") == []


def test_slow_inspections_do_not_delay_other_workers_inspections(agent, journal, folder, attach):
    slow = {f"slow{number}" for number in range(8)}
    for worker_id in slow:
        attach(agent, worker_id, {"first": slow_probe(folder, "stick")})
    attach(agent, "the_last", {"first": {"follow": 0}})
    until(lambda: len(journal.entries(worker="the_last", hook=INSPECT)) > 1)
    assert {entry["worker"] for entry in journal.entries(hook=INSPECT)} == slow | {"the_last"}
    assert journal.entries(hook="delete_for_worker") == []


def test_an_inspection_is_cancelled_when_another_hook_must_run(
    start_agent, journal, folder, attach
):
    agent = start_agent(config={"worker_hook_timeout_seconds": 3600})
    attach(agent, "slow", {"first": slow_probe(folder, "wait")})
    journal.wait_for(hook=INSPECT)
    agent.call("UpdateForWorker", worker_id="slow", grant={"CPU": 1})
    assert journal.calls(hook="update_for_worker") == ["first.update_for_worker"]


def test_an_inspection_that_never_returns_does_not_keep_a_dead_worker(
    start_agent, journal, folder, attach
):
    agent = start_agent(config={"worker_hook_timeout_seconds": 1})
    process = attach(agent, "slow", {"first": slow_probe(folder, "stick")})
    plugin_pid = journal.wait_for(hook=INSPECT)["pid"]
    process.kill()
    assert journal.wait_for(hook="delete_for_worker")["pid"] == plugin_pid
    assert journal.wait_for(hook="delete_env")["pid"] == plugin_pid
