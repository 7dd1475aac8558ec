"""What a user gets from pip, and from the demo. scripts/test makes the virtualenvs."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.cluster import run, run_driver
from support.common import CHECKOUT, INSTALLED

JOB = """
import os, rayenv
task = ray.remote(lambda: os.environ["A"]).options(runtime_env={"env_vars": {"A": "works"}})
sockets = os.listdir(ray._private.worker._global_node.get_session_dir_path())
answer(ray.get(task.remote()), any(name.startswith("env.") for name in sockets), rayenv.__file__)
"""


@pytest.mark.parametrize("source", ["folder", "git"])
def test_pip_install_works_with_its_source_gone(source, folder):
    venv = Path(sys.prefix).parent / "package" / source
    options = {"commands": venv / "bin", "cwd": folder}
    assert f"{venv}/lib" in run("rayenv", "plugins", **options).stdout
    assert run_driver(JOB, {"RAYENV": "1"}, **options).startswith(f"works True {venv}/lib")


def test_the_example_plugin_builds_against_the_package_and_works(start_agent, folder):
    build = folder / "build"
    configure = ["cmake", "-S", CHECKOUT / "plugin_api/example", "-B", build]
    subprocess.run([*configure, f"-DCMAKE_PREFIX_PATH={INSTALLED}"], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", build / "scratch.so"])
    assert symbols == b"rayenv_plugin_entry\n"

    plugin = {"load": str(build / "scratch.so"), "options": {"root": str(folder)}}
    agent = start_agent(config={"plugins": {"scratch": plugin}})
    launch = agent.create_worker("w", {"scratch": {"variable": "TMPDIR"}})
    scratch = Path(launch.env["TMPDIR"].decode())
    assert scratch.parent == folder and scratch.is_dir()
    agent.call("DeleteForWorker", worker_id="w")
    assert not scratch.exists()


def test_where_no_cgroup_may_be_made_the_demo_says_why_and_runs_the_rest():
    output = subprocess.check_output([CHECKOUT / "scripts/demo"], text=True)
    assert "No cgroup can be made here" in output
    assert "Read-only file system" in output
    assert "Hello from the working_dir, Ray!" in output
