"""pip envs under stock Ray and under rayenv, in alternating rounds. `scripts/bench installs`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.agent import Agent
from support.cluster import run_driver
from support.common import CHECKOUT, make_wheel, make_zip, until
from support.servers import WebServer

UV = CHECKOUT / "build/venv/bin/uv"
TIMED_TASKS = """
import importlib, json, time
@ray.remote
def load(modules):
    return [importlib.import_module(name).__name__ for name in modules]
ray.get(load.remote([]))
time.sleep(2)
seconds = []
for lines in {envs!r}:
    started = time.perf_counter()
    ray.get(load.options(runtime_env={{"pip": lines}}).remote({modules!r}))
    seconds.append(time.perf_counter() - started)
answer(json.dumps(seconds))
"""


def generated_wheels(folder):
    function = "def f{0}(items, scale={0}):\n    kept = [x * scale for x in items if x % 3]\n"
    function += "    return {{'sum': sum(kept), 'name': f'{{scale}}-{0}'}}\n"
    for name in (f"generated{number}" for number in range(10)):
        info = f"{name}-1.0.dist-info"
        files = {
            f"{name}/{f'module{module}' if module else '__init__'}.py": f"# {name} {module}\n"
            + "".join(map(function.format, range(50)))
            for module in range(150)
        }
        files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
        files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
        make_zip(path := folder / f"{name}-1.0-py3-none-any.whl", files)
        yield path


def seconds_of(action, *args, **options):
    started = time.perf_counter()
    action(*args, **options)
    return time.perf_counter() - started


def one_round(switch, lines, modules):
    with tempfile.TemporaryDirectory(dir=os.environ["RAY_TMPDIR"]) as folder:
        variables = {"RAYENV": switch, "RAYENV_CACHE_DIR": f"{folder}/cache", "RAY_TMPDIR": folder}

        def on_a_new_node(*envs):
            os.sync()
            code = TIMED_TASKS.format(envs=envs, modules=modules)
            return json.loads(run_driver(code, variables))

        cold, added = on_a_new_node(lines, [*lines, "small0==1.0"])
        figures = {"Cold": cold, "One package added": added, "Restart": on_a_new_node(lines)[0]}
        if switch == "1":
            agent = Agent(Path(folder) / "node", variables, python=sys.executable)
            figures["answer"] = seconds_of(agent.create, {"pip": lines})
            agent.stop()
        return figures


def disk_usage(folder):
    """Returns the output of `du`, or False if a file was removed while `du` ran."""
    result = subprocess.run(["du", "-sk", "--exclude=download-*", folder], capture_output=True)
    return result.returncode == 0 and result.stdout


def disk_ratio(lines):
    """Compares the disk use of one env and of ten similar envs.

    Downloaded wheels are not counted, since they would only make the single env look larger.
    """
    with tempfile.TemporaryDirectory(dir=os.environ["RAY_TMPDIR"]) as folder:
        settings = {"config": {"store_size": "100Gi"}, "python": sys.executable}
        agent, sizes = Agent(Path(folder) / "node", {}, **settings), []
        for number in range(10):
            agent.create({"pip": [*lines, f"small{number}==1.0"]})
            done = "__pycache__/compiled"
            until(lambda done=done: all((env / done).exists() for env in agent.stored("pip")), 600)
            usage = until(lambda: disk_usage(agent.cache))
            sizes.append(int(usage.split()[0]) / 1024)
        agent.stop()
    return f"{sizes[0]:.0f} MiB for one env, {sizes[-1]:.0f} for ten: {sizes[-1] / sizes[0]:.2f}"


def uv_alone(lines):
    with tempfile.TemporaryDirectory(dir=os.environ["RAY_TMPDIR"]) as folder:
        Path(folder, "r.txt").write_text("\n".join(lines))
        command = [UV, "pip", "install", "-q", "-r", "r.txt", "-p", sys.executable, "--target"]
        options = {"cwd": folder, "env": {**os.environ, "UV_CACHE_DIR": "cache"}, "check": True}
        return [seconds_of(subprocess.run, [*command, name], **options) for name in "ab"]


def compare(title, index, wheels, modules, rounds):
    lines = [f"--index-url {index}", *("==".join(wheel.name.split("-")[:2]) for wheel in wheels)]
    stock, ours, uv = [], [], []
    for _ in range(rounds):
        stock.append(one_round("0", lines, modules))
        ours.append(one_round("1", lines, modules))
        uv.append(uv_alone(lines))

    def median(samples, name):
        return statistics.median(sample[name] for sample in samples)

    print(f"\n| {title}, median (s) | Stock | rayenv | Stock ÷ rayenv |\n|---|---|---|---|")
    for name in stock[0]:
        theirs, mine = median(stock, name), median(ours, name)
        print(f"| {name} | {theirs:.2f} | {mine:.2f} | {theirs / mine:.1f} |")
    print(f"\nThe agent's answer after a restart: {median(ours, 'answer') * 1000:.0f} ms")
    print(f"uv alone: {median(uv, 0):.2f} s cold, {median(uv, 1):.2f} s warm")
    print(f"Disk: {disk_ratio(lines)}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench installs", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["generated", "real"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, WebServer(folder := Path(name)) as web:
        generated = list(generated_wheels(folder))
        real = sorted((CHECKOUT / "build/bench-wheels").glob("*.whl"))
        index = web.publish(
            *generated, *real, *(make_wheel(folder, f"small{n}") for n in range(10))
        )
        if args.only != "real":
            modules = [wheel.name.split("-")[0] for wheel in generated]
            compare("Generated", index, generated, modules, args.rounds)
        if args.only != "generated":
            compare("Real", index, real, ["pandas", "sklearn", "requests"], args.rounds)


if __name__ == "__main__":
    main()
