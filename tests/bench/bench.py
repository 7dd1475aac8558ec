"""Stock Ray and rayenv side by side, in alternating rounds. scripts/bench runs this."""

import argparse
import contextlib
import itertools
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import loops
import psutil
import ray

from support.agent import Agent
from support.cluster import SMALL
from support.common import CHECKOUT, INSTALLED

ROWS = {
    "warm": "One actor with an env, to its first result (ms)",
    "burst": "20 at once (ms)",
    "first": "The first worker of a new env (ms)",
    "off": "One actor with `warm_start` off (ms)",
    "early": "The first 20 of 200 short-lived workers, each (ms)",
    "late": "The last 20 of them (ms)",
    "pandas": "One actor that uses pandas, preloaded (ms)",
    "tune": "A Tune sweep of 50 trials (s)",
    "preloaded": "The same with `ray.tune` preloaded (s)",
    "actors": "20 idle actors, PSS (MB)",
    "idle": "Idle agent, PSS (MB)",
    "used": "Agent after the actors, PSS (MB)",
    **loops.ROWS,
}
HELPERS = ("rayenv-template", "rayenv-spare", "rayenv-launch")


def agent_megabytes():
    """Returns the PSS of the node's runtime-env agent. For rayenv, both processes count."""
    agents = [
        process
        for process in psutil.Process().children(recursive=True)
        if process.name() == "rayenv-agent" or "ray::RuntimeEnvAgent" in process.cmdline()[:1]
    ]
    assert len(agents) == (2 if os.environ["RAYENV"] == "1" else 1)
    return sum(agent.memory_full_info().pss for agent in agents) / 1e6


def actors_megabytes(pids):
    """Returns the PSS of the actors plus all of the node's templates, spare forks and launchers."""
    everyone = psutil.Process().children(recursive=True)
    counted = [each for each in everyone if each.pid in pids or each.name() in HELPERS]
    assert {each.pid for each in counted} >= set(pids)
    return sum(each.memory_full_info().pss for each in counted) / 1e6


class Actor:
    def trial(self, module="os"):
        __import__(module)
        return os.environ["TRIAL"], os.getpid()


class Node:
    def __init__(self, env=None):
        ray.init(
            runtime_env=env, address="local", logging_level="error", log_to_driver=False, **SMALL
        )
        time.sleep(3)  # Lets the prestarted workers settle.
        self.actor_class = ray.remote(num_cpus=0)(Actor)
        self.trials = itertools.count()

    @contextlib.contextmanager
    def actors(self, count=1, module="os", variables=None, **fields):
        """Starts actors, and yields the milliseconds until all have answered, and their pids."""
        trials = [str(next(self.trials)) for _ in range(count)]
        envs = [{"env_vars": {"TRIAL": trial, **(variables or {})}, **fields} for trial in trials]
        started = time.perf_counter()
        actors = [self.actor_class.options(runtime_env=env).remote() for env in envs]
        answers = ray.get([actor.trial.remote(module) for actor in actors])
        taken = (time.perf_counter() - started) * 1000
        assert [trial for trial, _ in answers] == trials
        yield taken, [pid for _, pid in answers]
        for actor in actors:
            ray.kill(actor)

    def start_time(self, count=1, **options):
        with self.actors(count, **options) as (taken, _):
            pass
        time.sleep(0.3 + 0.05 * count)
        return taken


def starts(samples):
    node = Node()
    figures = {"idle": [agent_megabytes()]}
    node.start_time()  # Not counted: includes the driver's first export and the template's start.
    figures["warm"] = [node.start_time() for _ in range(samples)]
    figures["burst"] = [node.start_time(20)]
    with node.actors(20) as (taken, pids):
        time.sleep(2)
        figures["burst"].append(taken)
        figures["actors"] = [actors_megabytes(pids)]
    time.sleep(2)
    figures["used"] = [agent_megabytes()]
    return figures


def cold(samples):
    """Times plain starts and the first worker of a new env.

    The stock node and the rayenv node are both up and take turns, since drift in the machine's
    speed would otherwise hide the difference.
    """
    with (
        open(os.environ["TURNS_IN"], "r+b", 0) as mine,
        open(os.environ["TURNS_OUT"], "r+b", 0) as theirs,
    ):
        mine.read(1)
        node, figures = Node(), {"off": [], "first": []}
        node.start_time(warm_start=False)
        for number in range(samples):
            theirs.write(b".")
            mine.read(1)
            figures["off"].append(node.start_time(warm_start=False))
            figures["first"].append(node.start_time(variables={"PYTHONPATH": f"/nowhere/{number}"}))
        theirs.write(b".")
    return figures


def churn(_samples):
    Node()
    task = ray.remote(max_calls=1, runtime_env={"env_vars": {"A": "1"}})(lambda: os.getpid())
    pids, times = set(), []
    for _ in range(201):
        started = time.perf_counter()
        pids.add(ray.get(task.remote()))
        times.append((time.perf_counter() - started) * 1000)
    assert len(pids) == len(times)
    return {"early": times[1:21], "late": times[-20:]}


def pandas(samples):
    node = Node()
    options = {"module": "pandas", "warm_start": {"preload": ["pandas"]}}
    return {"pandas": [node.start_time(**options) for _ in range(samples + 1)][1:]}


def sweep(name, env):
    from ray import tune

    Node(env)
    started = time.perf_counter()
    space = {"x": tune.grid_search(list(range(50)))}
    tuner = tune.Tuner(
        lambda config: {"square": config["x"] ** 2},
        param_space=space,
        run_config=tune.RunConfig(verbose=0),
    )
    assert sum(result.metrics["square"] for result in tuner.fit()) == 40425
    return {name: [time.perf_counter() - started]}


def tune(_samples):
    return sweep("tune", None)


def tune_preloaded(_samples):
    return sweep("preloaded", {"warm_start": {"preload": ["ray.tune"]}})


TESTS_PYTHON = CHECKOUT / "build/venv/bin/python"
ML_PYTHON = CHECKOUT / "build/venv-ml/bin/python"
# Each part has a function, a Python, and whether the part is quick enough on stock Ray to repeat.
PARTS = {
    "starts": (starts, sys.executable, True),
    "cold": (cold, sys.executable, True),
    "later-job": (loops.later_job, sys.executable, True),
    "uv-run": (loops.uv_run, sys.executable, False),
    "submit": (loops.submit, sys.executable, True),
    "torch": (loops.torch, ML_PYTHON, False),
    "serve": (loops.serve, ML_PYTHON, False),
    "churn": (churn, sys.executable, False),
    "pandas": (pandas, TESTS_PYTHON, True),
    "tune": (tune, TESTS_PYTHON, False),
    "tune-preloaded": (tune_preloaded, TESTS_PYTHON, False),
}


def launcher_milliseconds(runs=300):
    """Returns the times that the launcher adds to running /bin/true, without and with an env."""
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


def pth_milliseconds(runs=100):
    """Returns the times that a new Python takes to run rayenv.pth, keyed by the value of RAYENV."""
    line = (INSTALLED.parent / "rayenv.pth").read_text()
    script = f"import os, sys, time; sys.path.append({str(INSTALLED.parent)!r});\n"
    script += f"a = time.perf_counter(); exec({line!r}); print((time.perf_counter() - a) * 1000)"
    command = [sys.executable, "-S", "-c", script]
    return {
        name: [float(subprocess.check_output(command, env=env)) for _ in range(runs)]
        for name, env in (("no `RAYENV`", {}), ("`RAYENV=0`", {"RAYENV": "0"}))
    }


def run_milliseconds(command):
    started = time.perf_counter()
    subprocess.run(command, check=True)
    return (time.perf_counter() - started) * 1000


def spread(samples, digits=1):
    if len(samples) == 1:
        return f"{samples[0]:.1f}"
    p95 = statistics.quantiles(samples, n=20, method="inclusive")[-1]
    return f"{statistics.median(samples):.{digits}f} / {p95:.{digits}f}"


def run_side(part, switch, samples, **variables):
    with tempfile.NamedTemporaryFile("r") as answer:
        command = [PARTS[part][1], __file__, f"--only={part}", f"--actors={samples}"]
        env = {**os.environ, "RAYENV": switch, **variables}
        command.append(f"--answer={answer.name}")
        subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
        return json.load(answer)


def run_in_turns(part, samples):
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        pipes = [f"{folder}/0", f"{folder}/1"]
        for pipe in pipes:
            os.mkfifo(pipe)
        with open(pipes[0], "r+b", 0) as first, open(pipes[1], "r+b", 0):
            first.write(b".")
            sides = [
                pool.submit(
                    run_side, part, str(n), samples, TURNS_IN=pipes[n], TURNS_OUT=pipes[1 - n]
                )
                for n in range(2)
            ]
            return [side.result() for side in sides]


def compare(parts, rounds, samples):
    stock, ours = {}, {}
    for part in parts:
        if part == "cold":
            pairs = [run_in_turns(part, samples * rounds)]
        else:
            count = rounds if PARTS[part][2] else 1
            pairs = [[run_side(part, switch, samples) for switch in "01"] for _ in range(count)]
        for pair in pairs:
            for figures, side in zip((stock, ours), pair, strict=True):
                for name, measured in side.items():
                    figures.setdefault(name, []).extend(measured)

    print(f"Ray {version('ray')}, Python {platform.python_version()}, {os.cpu_count()} cores")
    print("\n| Median / p95 | Stock | rayenv | Stock ÷ rayenv |\n|---|---|---|---|")
    for name in filter(stock.__contains__, ROWS):
        ratio = statistics.median(stock[name]) / statistics.median(ours[name])
        print(f"| {ROWS[name]} | {spread(stock[name])} | {spread(ours[name])} | {ratio:.2f} |")
    for case, measured in launcher_milliseconds().items() if "starts" in parts else ():
        print(f"| Added by `rayenv-launch`, {case} (ms) | | {spread(measured)} | |")
    for case, measured in pth_milliseconds().items() if "starts" in parts else ():
        print(f"| Added to Python's start, with {case} (ms) | | {spread(measured, 2)} | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--actors", type=int, default=10, help="in each round")
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--answer", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.answer:
        args.answer.write_text(json.dumps(PARTS[args.only[0]][0](args.actors)))
        ray.shutdown()
    else:
        compare(args.only or list(PARTS), args.rounds, args.actors)
