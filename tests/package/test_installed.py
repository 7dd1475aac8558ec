"""rayenv installed by pip or by CMake, and the demo. scripts/test makes the virtualenvs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.cluster import run, run_driver
from support.common import CHECKOUT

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
    listed = json.loads(run("rayenv", "plugins", "--json", **options).stdout)["plugins"]
    assert all(plugin["path"].startswith(f"{venv}/lib") for plugin in listed)
    # The install from git is built with RAYENV_SKIP_PLUGINS, which leaves only env_vars.
    assert (len(listed) == 1) == (source == "git")
    assert run_driver(JOB, {"RAYENV": "1"}, **options).startswith(f"works True {venv}/lib")


def test_cmake_install_works(folder):
    venv = Path(sys.prefix).parent / "package/cmake"
    answer = run_driver(JOB, {"RAYENV": "1"}, commands=venv / "bin", cwd=folder)
    assert answer.startswith(f"works True {venv}/lib")


def test_where_no_cgroup_may_be_made_the_demo_says_why_and_runs_the_rest():
    output = subprocess.check_output([CHECKOUT / "scripts/demo"], text=True)
    assert "No cgroup can be made here" in output
    assert "Read-only file system" in output
    assert "Hello from the working_dir, Ray!" in output
