"""Stock Ray and rayenv side by side, in alternating rounds. scripts/bench runs this."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import psutil

from support.agent import Agent
from support.cluster import SMALL


def agent_megabytes():
    """The PSS of the node's runtime-env agent: of both its processes, for rayenv."""
    agents = [
        process
        for process in psutil.Process().children(recursive=True)
        if process.name() == "rayenv-agent" or "ray::RuntimeEnvAgent" in process.cmdline()[:1]
    ]
    assert len(agents) == (2 if os.environ["RAYENV"] == "1" else 1)
    return sum(agent.memory_full_info().pss for agent in agents) / 1e6


def one_round(actors):
    import ray

    @ray.remote(num_cpus=0)
    class Actor:
        def trial(self):
            return os.environ["TRIAL"]

    ray.init(address="local", logging_level="error", **SMALL)
    time.sleep(3)  # Until the prestarted workers have settled.
    figures = {"idle": [agent_megabytes()], "start": []}
    for number in range(actors + 1):
        started = time.perf_counter()
        actor = Actor.options(runtime_env={"env_vars": {"TRIAL": str(number)}}).remote()
        assert ray.get(actor.trial.remote()) == str(number)
        figures["start"].append((time.perf_counter() - started) * 1000)
        ray.kill(actor)
        time.sleep(0.5)
    del figures["start"][0]  # It pays for the driver's first export.
    figures["used"] = [agent_megabytes()]
    ray.shutdown()
    return figures


def launcher_milliseconds(runs=300):
    """What the launcher adds to running /bin/true, with no env and with one."""
    with tempfile.TemporaryDirectory() as folder:
        agent = Agent(Path(folder) / "node", {})
        context = "--serialized-runtime-env-context=" + agent.create({"env_vars": {"A": "1"}})
        added = {"no env": [], "env_vars": []}
        for number in range(runs):
            for case, extra in (("no env", []), ("env_vars", [context])):
                worker = ["/bin/true", f"--ray_worker_id={number}-{len(extra)}", "--language=CPP"]
                through = [*agent.launcher, "python", "setup_worker.py", *worker, *extra]
                added[case].append(run_milliseconds(through) - run_milliseconds(worker))
        agent.stop()
    return added


def run_milliseconds(command):
    started = time.perf_counter()
    subprocess.run(command, check=True)
    return (time.perf_counter() - started) * 1000


def spread(samples):
    p95 = statistics.quantiles(samples, n=20, method="inclusive")[-1]
    return f"{statistics.median(samples):.1f} / {p95:.1f}"


def compare(rounds, actors):
    stock, ours = {}, {}
    for _ in range(rounds):
        for switch, figures in (("0", stock), ("1", ours)):
            command = [sys.executable, __file__, "--one-round", f"--actors={actors}"]
            output = subprocess.check_output(command, env={**os.environ, "RAYENV": switch})
            for name, samples in json.loads(output.splitlines()[-1]).items():
                figures.setdefault(name, []).extend(samples)

    print(f"Ray {version('ray')}, Python {platform.python_version()}, {os.cpu_count()} cores")
    print("\n| Median / p95 | Stock | rayenv | Stock ÷ rayenv |\n|---|---|---|---|")
    for name, label in (
        ("start", "Actor with an env, to its first result (ms)"),
        ("idle", "Idle agent, PSS (MB)"),
        ("used", "Agent after the actors, PSS (MB)"),
    ):
        ratio = statistics.median(stock[name]) / statistics.median(ours[name])
        print(f"| {label} | {spread(stock[name])} | {spread(ours[name])} | {ratio:.2f} |")
    for case, samples in launcher_milliseconds().items():
        print(f"| Added by rayenv-launch, {case} (ms) | | {spread(samples)} | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, choices=range(2, 100), metavar="N")
    parser.add_argument("--actors", type=int, default=10, help="in each round")
    parser.add_argument("--one-round", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one_round:
        print(json.dumps(one_round(args.actors)))
    else:
        compare(args.rounds, args.actors)
