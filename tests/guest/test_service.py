"""The unmodified deploy/rayenv.service under real systemd, as a user other than root."""

import sys
from pathlib import Path

import pytest

from support.cluster import SMALL_FLAGS, run
from support.common import CHECKOUT, until
from support.guest import ROOT, in_guest, sh

pytestmark = in_guest

JOB = """
import ray, shutil
ray.init("127.0.0.1:6379")
@ray.remote(runtime_env={"cgroup": {"memory": "300Mi"}}, max_retries=0)
def work(mebibytes):
    assert shutil.which("python") == "/opt/ray/bin/python"
    _ = b"x" * (mebibytes << 20)
    cgroup = open("/proc/self/cgroup").read().strip()[3:]
    return cgroup, open(f"/sys/fs/cgroup{cgroup}/memory.max").read().strip()
try:
    ray.get(work.remote(400))
except ray.exceptions.WorkerCrashedError:
    print("LIMITED", *ray.get(work.remote(1)))
"""


@pytest.fixture
def token():
    """Installs and starts the unit, and yields its auth variables. The guest keeps no changes."""
    for folder in {*Path(sys.executable).resolve().parents, *Path(sys.prefix).parents}:
        sh(f"chmod a+x '{folder}'")
    flags = " ".join(["--head", "--node-ip-address=127.0.0.1", *SMALL_FLAGS])
    variables = {"RAY_AUTH_TOKEN": "a-token", "RAY_AUTH_MODE": "token"}
    settings = variables | {
        "RAY_START_FLAGS": flags,
        "RAY_TMPDIR": "/home/ray",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    Path("/etc/default/rayenv").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    sh("useradd --create-home ray; cp ~/ray_bootstrap_config.yaml ~ray")
    Path("/opt/ray").symlink_to(sys.prefix)
    sh(f"cp '{CHECKOUT}/deploy/rayenv.service' /etc/systemd/system; systemctl start rayenv")
    yield variables
    print(sh("systemctl stop rayenv; journalctl --unit rayenv --lines 30"))


def test_the_unit_limits_workers_outlasts_an_oom_kill_and_leaves_nothing(token):
    until(Path("/home/ray/ray/ray_current_cluster").exists, 120)
    env = token | {"HOME": "/home/ray", "RAY_TMPDIR": "/home/ray"}
    user = ["/usr/bin/setpriv", "--reuid=ray", "--regid=ray", "--clear-groups"]
    result = run("python", "-c", JOB, env=env, prefix=user, cwd="/")
    assert "LIMITED" in result.stdout, result.stderr
    cgroup, limit = result.stdout.partition("LIMITED")[2].split()[:2]
    assert cgroup.startswith("/system.slice/rayenv.service/rayenv-")
    assert int(limit) == 300 * 2**20
    assert sh("systemctl show --value -p NRestarts -p ActiveState rayenv").split() == [
        "0",
        "active",
    ]
    assert Path("/var/cache/rayenv/workers").is_dir()
    sh("systemctl stop rayenv")
    assert not (ROOT / "system.slice/rayenv.service").exists()
    assert sh("systemctl show --value -p Result rayenv") == "success"
