"""Env references that the raylet never releases. A real GCS says which jobs have ended."""

import json
import os
import signal

import ray

from support.cluster import head, make_token
from support.common import make_zip, until

FILES = {"file": "", "other": ""}


def test_a_leaked_env_is_released_once_its_jobs_and_workers_have_ended(start_agent, folder):
    def references():
        states = agent.info().runtime_env_states
        return {json.loads(each.runtime_env)["env_vars"]["OF"]: each.ref_cnt for each in states}

    def create(name, *jobs):
        return [agent.create({"env_vars": {"OF": name}}, job=job) for job in jobs][0]

    with head(folder / "ray") as started:
        assert started.returncode == 0, started.stderr
        with ray.init(address="127.0.0.1:6379"):
            ended = ray.get_runtime_context().get_job_id()
        with ray.init(address="127.0.0.1:6379"):
            live = ray.get_runtime_context().get_job_id()
            cluster = ray._private.worker.global_worker.gcs_client.cluster_id.hex()
            flags = ["--gcs-address=127.0.0.1:6379", f"--cluster-id-hex={cluster}", "--token-auth"]
            agent = start_agent({"RAY_worker_register_timeout_seconds": "1"}, flags=flags)
            agent.headers = {"Authorization": f"Bearer {make_token()}"}
            worker = agent.launch("w", create("a worker", ended), "read line")
            until(agent.workers)
            create("both", ended, live)
            create("an unknown job", "63000000")
            create("nobody", ended, ended)

            # Each job has its own setup. A delete names no job, so it must not release the setup
            # of the live job.
            stored = {
                "env_vars": {"OF": "two setups"},
                "working_dir": make_zip(folder / "a.zip", FILES),
            }
            assert agent.create(stored, job=live) != agent.create(stored, job=ended)
            agent.delete(stored)

            kept = {"a worker": 1, "both": 2, "an unknown job": 1, "two setups": 1}
            until(lambda: "nobody" not in references())
            create("nobody", live)
            os.kill(agent.host_pid, signal.SIGKILL)
            create("the last", ended)
            until(lambda: "the last" not in references())
            assert references() == {**kept, "nobody": 1}
            worker.communicate("")
