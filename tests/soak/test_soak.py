"""One node under real Ray serves many jobs, and grows no larger for it. JOBS chooses how many."""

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
WORKERS, REQUESTS = 10, 500  # In each job.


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
        # A new env for each 25 references, so that setups and deletes are soaked too.
        for batch in range(REQUESTS // 50):
            env = {"env_vars": {"BATCH": f"{number}-{batch}"}, "last": {}}
            for _ in range(25):
                client.create(env, job=job)
            for _ in range(25):
                client.delete(env)


def use_of_agent(host):
    """The megabytes and descriptors of its two processes and its runners."""
    supervisor = host.parent()
    runners = [each for each in host.children() if name_of(each.pid) == "rayenv-runner"]
    processes = [supervisor, host, *runners]
    megabytes = sum(each.memory_full_info().uss for each in processes) / 1e6
    return megabytes, sum(each.num_fds() for each in processes)


@pytest.mark.timeout(3600)
def test_memory_and_descriptors_stay_flat(folder, journal):
    make_wheel(folder, "tool")
    # So that the references which the raylet leaks are dropped sooner.
    variables = {**journal.variables(), "RAY_worker_register_timeout_seconds": "15"}
    with head(folder, env=variables) as started:
        assert started.returncode == 0, started.stderr
        host, samples = psutil.Process(report("status")["pid"]), []
        for fifth in range(5):
            for number in range(JOBS * fifth // 5, JOBS * (fifth + 1) // 5):
                run_job(number, folder)
            until(lambda: not report("status")["environments"])
            time.sleep(11)  # Until idle threads have ended, and their memory is given back.
            samples.append(use_of_agent(host))
        assert report("status")["pid"] == host.pid

    # The first fifth fills the pool of templates.
    memory, files = zip(*samples, strict=True)
    print(f"After each fifth: {[round(each, 1) for each in memory]} MB, {files} files")
    assert memory[-1] < memory[1] * 1.1
    assert files[-1] <= files[1] + 5
    for made, deleted in (("create", "delete_env"), ("create_for_worker", "delete_for_worker")):
        assert len(journal.entries(hook=made)) == len(journal.entries(hook=deleted)) >= JOBS * 10
