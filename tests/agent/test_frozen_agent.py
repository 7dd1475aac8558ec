"""The host or the supervisor stops answering or dies, and the other process recovers."""

import contextlib
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.agent import SetupFailed
from support.common import is_alive
from support.dashboard import fetch

MIB = 1 << 20


def test_requests_and_worker_starts_survive_a_frozen_host_or_supervisor(start_agent):
    """The cases run at once, since each case waits for the agent's time-out."""
    idle, flooded, supervised, healthy = agents = [start_agent() for _ in range(4)]
    # This request overfills the buffer of the socket to the host, so the supervisor's write blocks.
    large = {"env_vars": {"A": "1"}, "config": {"padding": "x" * (4 * MIB)}}
    frozen = [idle.host_pid, flooded.host_pid, supervised.process.pid]
    with ThreadPoolExecutor() as pool:
        try:
            for pid in frozen:
                os.kill(pid, signal.SIGSTOP)
            with_envs = [pool.submit(each.shell, large, "echo $A") for each in agents[1:3]]
            without_env = idle.launch("w", "", "echo ran")
            assert without_env.communicate(timeout=60)[0] == "ran\n"
            assert [each.result(60) for each in with_envs] == ["1", "1"]
        finally:
            for pid in frozen:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)
    assert [is_alive(each.host_pid) for each in agents] == [False, False, True, True]
    assert "the last host stopped answering" in idle.all_logs()
    assert [env.references for env in flooded.envs_in_use()] == [1]
    assert healthy.shell({"env_vars": {"A": "2"}}, "echo $A") == "2"


def test_a_new_host_lists_the_failures_from_earlier_hosts(agent):
    with pytest.raises(SetupFailed):
        agent.create({"first": {"fail": "create"}})
    for _ in range(2):
        agent.kill_host()
    page = json.loads(fetch(agent.call("GetNode").dashboard_url, "/page.json")[1])
    listed = [(each["kind"], each["count"]) for each in page["incidents"]]
    assert listed == [("agent", 2), ("setup", 1)]
    assert "told to fail in create" in page["incidents"][1]["text"]


def test_a_reply_of_hundreds_of_megabytes_is_delivered(agent):
    envs = [{"config": {"padding": str(number) * (15 * MIB)}} for number in range(9)]
    for env in envs:
        agent.create(env)
    listed = [json.loads(each.runtime_env) for each in agent.info().runtime_env_states]
    assert len(listed) == len(envs) and all(env in listed for env in envs)
    assert agent.call("GetNode").pid == agent.host_pid
