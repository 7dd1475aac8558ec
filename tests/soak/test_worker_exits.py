"""Thousands of forked workers exit after one task each, on a node that is busy starting more."""

import builtins
import os

import ray

import rayenv
from support.cluster import SMALL, logs_of
from support.common import TIMEOUT_S, is_alive, until
from support.warm import name_of

WORKERS = 2000
AT_ONCE = 4


def test_no_exiting_worker_aborts_or_loses_an_unflushed_file(folder):
    @ray.remote(runtime_env={"env_vars": {"A": "1"}}, num_cpus=0, max_calls=1, max_retries=0)
    def leave_a_file_open(number):
        builtins.log = open(folder / str(number), "w")  # noqa: SIM115
        builtins.log.write("done")
        return os.getpid(), os.getppid()

    rayenv.enable()
    logs = logs_of(ray.init(address="local", **SMALL))
    try:
        workers, most_alive = [], 0
        for first in range(0, WORKERS, AT_ONCE):
            batch = [leave_a_file_open.remote(first + offset) for offset in range(AT_ONCE)]
            workers += ray.get(batch, timeout=TIMEOUT_S)
            most_alive = max(most_alive, sum(is_alive(pid) for pid, _ in workers[-100:]))
        assert {name_of(parent) for _, parent in workers} == {"rayenv-template"}
        for pid, _ in workers[-100:]:
            until(lambda pid=pid: not is_alive(pid))
    finally:
        ray.shutdown()
    lost = [number for number in range(WORKERS) if (folder / str(number)).read_text() != "done"]
    aborted = [log.name for log in logs.glob("python-core-worker*") if "SIGABRT" in log.read_text()]
    print(f"of {len(workers)} workers, {len(lost)} lost their file and {len(aborted)} aborted")
    print(f"at most {most_alive} had finished their task and were still exiting")
    assert (lost, aborted) == ([], [])
    assert most_alive <= 5 * os.cpu_count() + 5 * AT_ONCE
