"""Runs one function in the first actor of a new job."""

import json
import pickle
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import ray

from support.cluster import run

DRIVER = """
import json, os, pickle, sys, time, psutil, ray
address, env, exchange, seconds = sys.argv[1:]
ray.init(address, runtime_env=json.loads(env))

@ray.remote(num_cpus=0)
class Actor:
    def run(self, code):
        before, names = set(sys.modules), {"os": os, "sys": sys}
        exec(code, names)
        parent = psutil.Process().parent()
        return names.get("value"), parent.pid if "rayenv" in parent.name() else None, before

answer = ray.get(Actor.remote().run.remote(open(exchange).read()), timeout=240)
pickle.dump(answer, open(exchange, "wb"))
time.sleep(float(seconds))
"""


@dataclass
class Finished:
    value: object  # The variable `value` of the job's code.
    template: int | None
    modules: set[str]  # The modules that the worker had before the code ran.
    output: str


def run_job(env, code="", linger_s=0, address=None):
    """`linger_s` keeps the driver alive, so that it prints the agent's notices."""
    address = address or ray.get_runtime_context().gcs_address
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder) / "exchange"
        exchange.write_text(code)
        words = [address, json.dumps(env), exchange, str(linger_s)]
        result = run(sys.executable, "-c", DRIVER, *words, cwd=folder)
        assert result.returncode == 0, result.stderr
        return Finished(*pickle.loads(exchange.read_bytes()), result.stdout + result.stderr)
