"""The agent under load, after a kill, and with larger input. `scripts/bench load` runs this."""

import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from support.agent import MESSAGES, Agent, Client
from support.cluster import head
from support.common import make_zip, until

ENV = {"env_vars": {"A": "1"}}
# wrk sends requests as the raylet does: ten at a time, each on a new connection.
WRK = """
local requests, count = {}, 0
function init(args)
  for number, route in ipairs({"get_or_create_runtime_env", "delete_runtime_env_if_possible"}) do
    local body = io.open(args[number], "rb"):read("*a")
    requests[number] = wrk.format("POST", "/" .. route, {Connection = "close"}, body)
  end
end
function request() count = count + 1; return requests[2 - count % 2] end
function done(summary, latency)
  local failed = summary.errors.status + summary.errors.connect + summary.errors.timeout
  print(failed, summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e3)
end
"""


def cached_requests(folder, command):
    """Returns the requests per second for a ready env, and their p99 latency in milliseconds."""
    fields = {"serialized_runtime_env": json.dumps(ENV).encode()}
    bodies = {
        "create": MESSAGES["ray.rpc.GetOrCreateRuntimeEnvRequest"](job_id=b"01000000", **fields),
        "delete": MESSAGES["ray.rpc.DeleteRuntimeEnvIfPossibleRequest"](**fields),
    }
    for name, body in bodies.items():
        (folder / name).write_bytes(body.SerializeToString())
    (folder / "load.lua").write_text(WRK)
    with head(folder, "--runtime-env-agent-port=7000", command=command) as started:
        assert started.returncode == 0, started.stderr
        time.sleep(5)  # Lets the node settle.
        client = Client(7000)
        for _ in range(100):  # Extra references keep the deletes from releasing the env.
            client.create(ENV)
        wrk = ["wrk", "-t1", "-c10", "-d5", "-sload.lua", "http://127.0.0.1:7000", "--", *bodies]
        output = subprocess.check_output(wrk, cwd=folder, text=True)
        assert client.info().runtime_env_states[0].ref_cnt >= 80
    failed, rate, p99 = map(float, output.splitlines()[-1].split())
    assert not failed
    return rate, p99


def compare_rates(rounds=3):
    sides = {"ray": [], "rayenv": []}
    for _, command in itertools.product(range(rounds), sides):
        with tempfile.TemporaryDirectory(dir=os.environ["RAY_TMPDIR"]) as name:
            sides[command].append(cached_requests(Path(name), command))
    print("| | Stock | rayenv | rayenv ÷ stock |\n|---|---|---|---|")
    for column, row in enumerate(["Cached requests a second", "Their p99 (ms)"]):
        stock, ours = (statistics.median(each[column] for each in side) for side in sides.values())
        print(f"| {row} | {stock:.1f} | {ours:.1f} | {ours / stock:.2f} |")


def recovery(folder, count=100):
    agent = Agent(folder / "recovery", {})
    envs = [{"working_dir": make_zip(folder / f"{n}.zip", {"a": str(n)})} for n in range(count)]
    workers = [agent.launch(f"w{n}", agent.create(env), "read line") for n, env in enumerate(envs)]
    until(lambda: len(agent.workers()) == count)
    times = []
    for _ in range(20):
        started = time.perf_counter()
        os.kill(agent.host_pid, signal.SIGKILL)
        agent.create(ENV)
        times.append((time.perf_counter() - started) * 1000)
        agent.await_next_host()
    assert len(agent.workers()) == count
    print(f"\nFrom a kill to the next answer, with {count} envs and {count} workers:", end=" ")
    print(f"median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms\n")
    for worker in workers:
        worker.communicate("")
    agent.stop()


def archive(folder, count, size):
    files = {f"{n // 100}/{n}": os.urandom(size) for n in range(count)}
    return {"working_dir": make_zip(folder / "input.zip", files)}


INPUTS = {
    "1,000 variables of 100 bytes": lambda _, times: {
        "env_vars": {f"V{n}": f"{n:0100}"[n % 50 :] + "x" * 25 for n in range(1000 * times)}
    },
    "An archive of 5,000 small files": lambda folder, times: archive(folder, 5000 * times, 100),
    "An archive of 50 MB": lambda folder, times: archive(folder, 50 * times, 10**6),
}


def cost(env):
    """Returns a setup's milliseconds in a new agent, and the MB it adds to the host's peak RSS."""
    with tempfile.TemporaryDirectory(dir=os.environ["RAY_TMPDIR"]) as name:
        agent = Agent(Path(name) / "node", {})
        before, started = psutil.Process(agent.host_pid).memory_info().rss, time.perf_counter()
        agent.create(env)
        taken = (time.perf_counter() - started) * 1000
        status = Path(f"/proc/{agent.host_pid}/status").read_text()
        agent.stop()
    return taken, (int(status.split("VmHWM:")[1].split()[0]) * 1024 - before) / 1e6


def growth(folder):
    print("| Input | ms | At 10 times | Peak MB added | At 10 times |\n|---|---|---|---|---|")
    for name, make in INPUTS.items():
        medians = []
        for times in (1, 10):
            env = make(folder, times)
            costs = [cost(env) for _ in range(3)]
            medians.append(map(statistics.median, zip(*costs, strict=True)))
        cells = itertools.chain(*zip(*medians, strict=True))
        print(f"| {name} | {' | '.join(f'{cell:.1f}' for cell in cells)} |")


if __name__ == "__main__":
    os.environ["RAY_AUTH_MODE"] = "disabled"
    with tempfile.TemporaryDirectory(dir=os.environ["RAY_TMPDIR"]) as scratch:
        parts = {"rate": lambda _: compare_rates(), "recovery": recovery, "growth": growth}
        for part in sys.argv[1:] or parts:
            parts[part](Path(scratch))
