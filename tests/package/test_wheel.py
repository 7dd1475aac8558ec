"""The portable wheel, in a Debian root with only what Ray needs. scripts/test makes the root."""

import os
import shutil
import subprocess

from support.common import CHECKOUT, require

ROOT = CHECKOUT / "build/package/root"
ENTER = """
for shared in /proc /sys /dev "$RAY_TMPDIR"; do
  mkdir -p "$0$shared"
  mount --rbind "$shared" "$0$shared"
done
cp /etc/hosts "$0/etc"
exec chroot "$0" env PATH=/venv/bin:/usr/bin sh -ec "$1"
"""
# This script checks that the interposer is the only rayenv library in a worker, that the agent
# loads the wheel's own gRPC library, and that a worker was forked.
LIBRARIES = """
import json, ray, subprocess
ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=100 * 2**20)
def libraries(pid="self"):
    return {line.split()[-1] for line in open(f"/proc/{pid}/maps") if ".so" in line}
own = ray.get(ray.remote(libraries).options(runtime_env={"env_vars": {"A": "1"}}).remote())
assert [path.split("/")[-1] for path in own if "/rayenv" in path] == ["rayenv-interposer.so"], own
status = json.loads(subprocess.check_output(["rayenv", "status", "--json"]))
assert any("/rayenv.libs/libgrpc" in path for path in libraries(status["pid"]))
assert any(worker["warm"] for worker in status["workers"])
"""


def inside(script):
    command = ["unshare", "--mount", "sh", "-ec", ENTER, ROOT, script]
    return subprocess.check_output(command, text=True, env=os.environ | {"RAYENV": "1"})


def test_the_wheel_installs_runs_the_demo_job_and_keeps_its_libraries_out_of_workers():
    require(ROOT.exists(), "the clean root needs root on Debian, amd64")
    packages = inside("dpkg-query -Wf '${Package} '").split()
    unwanted = ("gcc", "g++", "cpp", "clang", "make", "cmake")
    assert not [name for name in packages if name.endswith("-dev") or name in unwanted]
    inside("python3 -m venv /venv; pip install --quiet --no-index --find-links /wheels rayenv")
    shutil.copytree(CHECKOUT / "scripts/demo_job", ROOT / "job", dirs_exist_ok=True)
    assert "Hello from the working_dir, Ray!" in inside("python /job/job.py /wheels")
    (ROOT / "libraries.py").write_text(LIBRARIES)
    inside("python /libraries.py")
    assert "A node would work here" in inside("rayenv doctor")
