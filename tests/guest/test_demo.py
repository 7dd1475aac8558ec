"""Runs scripts/demo from end to end, with real Ray, pip and systemd."""

import os
import re
import subprocess

import pytest

from support.common import CHECKOUT

pytestmark = pytest.mark.skipif(not os.environ.get("RAYENV_GUEST"), reason="needs scripts/in-vm")


def test_the_demo_shows_the_workers_cgroup_being_created_and_removed():
    output = subprocess.check_output([CHECKOUT / "scripts/demo"], text=True)
    print(output)
    assert (
        "Plugin order: env_vars (2) -> container (3) -> working_dir (5) -> uv (29) -> pip (30)"
        " -> conda (32) -> py_modules (33) -> py_executable (34) -> java_jars (35) -> nsight (36)"
        " -> rocprof_sys (37) -> cgroup (80)"
    ) in output
    assert "Hello from the working_dir, Ray!" in output
    assert re.search(
        r"cgroup: +/rayenv_(\w{8}).slice/rayenv-\1-\w{56}.scope \(through systemd\)", output
    )
    assert "cpu.max = 50000 100000" in output
    assert "memory.max = 536870912" in output
    assert "its cgroup is gone" in output
