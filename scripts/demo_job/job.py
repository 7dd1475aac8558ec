"""The job that scripts/demo runs: one actor with pip, working_dir, env_vars and a cgroup limit."""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RuntimeEnvSetupError

LIMITS = {"cpu": 0.5, "memory": "512Mi"}
LIMIT_FILES = ("cpu.max", "memory.max", "cpu.cfs_quota_us", "memory.limit_in_bytes")


class Greeter:
    def look_around(self) -> dict[str, str]:
        cowsay = importlib.import_module("cowsay")
        text = f"{importlib.import_module('greeting').TEXT}, {os.environ['AUDIENCE']}!"
        return {
            "speech": cowsay.get_output_string("cow", text),
            "pip": f"cowsay from {Path(str(cowsay.__file__)).parent}",
            "working_dir": os.getcwd(),
            "env_vars": f"AUDIENCE={os.environ['AUDIENCE']}",
            "id": ray.get_runtime_context().get_worker_id(),
        }


def status() -> dict[str, Any]:
    node = ray.get_runtime_context().get_node_id()
    report: dict[str, Any] = json.loads(
        subprocess.check_output(["rayenv", "status", "--node-id", node, "--json"])
    )
    return report


def greet(runtime_env: dict[str, Any]) -> tuple[Any, str]:
    """Start the actor, print what it sees, and return it and its worker's id."""
    actor = ray.remote(Greeter).options(runtime_env=runtime_env).remote()
    seen = ray.get(actor.look_around.remote())
    print(seen["speech"])
    for field in ("pip", "working_dir", "env_vars"):
        print(f"{field + ':':<14}{seen[field]}")
    return actor, seen["id"]


def show_cgroup(actor: Any, worker_id: str) -> None:
    (facts,) = [worker["facts"] for worker in status()["workers"] if worker["id"] == worker_id]
    print(f"cgroup:       {facts['cgroup']} (through {facts['cgroup.manager']})")
    print(f"limit:        {facts['cgroup.limits']}")
    mounts = (Path("/sys/fs/cgroup", controller) for controller in ("", "cpu", "memory"))
    folders = [folder for mount in mounts if (folder := mount / facts["cgroup"][1:]).is_dir()]
    if not folders:
        sys.exit("the worker's cgroup is not in /sys/fs/cgroup")
    for file in (folder / name for folder in folders for name in LIMIT_FILES):
        if file.exists():
            print(f"the kernel:   {file.name} = {file.read_text().strip()}")

    ray.kill(actor)
    deadline = time.monotonic() + 30
    while any(folder.exists() for folder in folders):
        if time.monotonic() > deadline:
            sys.exit("the cgroup is still there 30 s after the worker was killed")
        time.sleep(0.05)
    print("\nThe worker was killed, and its cgroup is gone.")


def main(wheels: str) -> None:
    ray.init(
        address="local",
        num_cpus=1,
        include_dashboard=False,
        object_store_memory=100 * 2**20,
        logging_level="warning",
        runtime_env={"working_dir": str(Path(__file__).parent / "project")},
    )
    node = status()
    print(f"Ray {node['ray_version']} is running with rayenv {node['rayenv_version']}.")
    print("Plugin order:", " -> ".join(f"{p['name']} ({p['priority']})" for p in node["plugins"]))

    runtime_env = {
        "pip": ["--no-index", f"--find-links {Path(wheels).as_uri()}", "cowsay==6.1"],
        "env_vars": {"AUDIENCE": "Ray"},
    }
    try:
        actor, worker_id = greet({**runtime_env, "cgroup": LIMITS})
    except RuntimeEnvSetupError as error:
        _, refused, cause = str(error).partition("cgroup: cannot enforce")
        if not refused:
            raise
        print("\nNo cgroup can be made here, so the rest runs without the limit:")
        print(textwrap.indent(refused + cause, "    "))
        greet(runtime_env)
    else:
        show_cgroup(actor, worker_id)
    ray.shutdown()


if __name__ == "__main__":
    main(sys.argv[1])
