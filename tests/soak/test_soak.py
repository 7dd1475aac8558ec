"""The agent does not grow while a real Ray node serves many jobs. $JOBS is the number of jobs."""

import os
import time

import psutil
import pytest
import ray

from support.agent import Client
from support.cluster import head, make_token, report
from support.common import from_folder, make_wheel, make_zip, until
from support.warm import name_of

JOBS = int(os.environ.get("JOBS", "200"))
WORKERS, REQUESTS = 10, 500  # These counts are for each job.


def run_job(number, folder):
    env = {"env_vars": {"JOB": str(number)}, "first": {}}
    if number % 2:
        env["working_dir"] = make_zip(folder / f"{number}.zip", {"file": str(number), "other": ""})
    if number % 10 == 0:
        env["pip"] = from_folder(folder, "tool==1.0")
    with ray.init(address="127.0.0.1:6379", logging_level="error"):
        task = ray.remote(max_calls=1, runtime_env=env)(lambda: (os.environ["JOB"], os.getpid()))
        answers = {ray.get(task.remote()) for _ in range(WORKERS)}
        assert [job for job, _ in answers] == [str(number)] * WORKERS
        client, job = Client(report("status")["http_port"]), ray.get_runtime_context().get_job_id()
        client.headers = {"Authorization": f"Bearer {make_token()}"}
        # Each batch of 25 references uses a new env, so that setups and deletes are repeated too.
        for batch in range(REQUESTS // 50):
            env = {"env_vars": {"BATCH": f"{number}-{batch}"}, "last": {}}
            for _ in range(25):
                client.create(env, job=job)
            for _ in range(25):
                client.delete(env)


def use_of_agent(host):
    """Returns the total megabytes and descriptors of the supervisor, the host and the runners."""
    supervisor = host.parent()
    runners = [each for each in host.children() if name_of(each.pid) == "rayenv-runner"]
    processes = [supervisor, host, *runners]
    megabytes = sum(each.memory_full_info().uss for each in processes) / 1e6
    return megabytes, sum(each.num_fds() for each in processes)


@pytest.mark.timeout(3600)
def test_the_agents_memory_and_descriptors_stay_flat_over_many_jobs(folder, journal):
    make_wheel(folder, "tool")
    # A short time-out makes the agent drop the references that the raylet leaks sooner.
    variables = {**journal.variables(), "RAY_worker_register_timeout_seconds": "15"}
    with head(folder, env=variables) as started:
        assert started.returncode == 0, started.stderr
        host, samples = psutil.Process(report("status")["pid"]), []
        for fifth in range(5):
            for number in range(JOBS * fifth // 5, JOBS * (fifth + 1) // 5):
                run_job(number, folder)
            until(lambda: not report("status")["environments"])
            time.sleep(11)  # Idle threads end and release their memory in this time.
            samples.append(use_of_agent(host))
        assert report("status")["pid"] == host.pid

    # The first fifth of the jobs fills the pool of templates, so the second sample is the baseline.
    memory, files = zip(*samples, strict=True)
    print(f"After each fifth: {[round(each, 1) for each in memory]} MB, {files} files")
    assert memory[-1] < memory[1] * 1.1
    assert files[-1] <= files[1] + 5
    for made, deleted in (("create", "delete_env"), ("create_for_worker", "delete_for_worker")):
        assert len(journal.entries(hook=made)) == len(journal.entries(hook=deleted)) >= JOBS * 10
