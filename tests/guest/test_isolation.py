"""A node's default limits under real Ray with --enable-resource-isolation."""

import json

import psutil

from support.cluster import run_driver
from support.guest import ROOT, config, in_guest

pytestmark = in_guest

JOB = """
def where():
    cgroup = open("/proc/self/cgroup").read().strip()[3:]
    return cgroup, open(f"/sys/fs/cgroup{cgroup}/memory.max").read().strip()
answer(*ray.get(ray.remote(where).remote(), timeout=30))
"""


def test_a_worker_with_no_env_gets_the_default_limits_below_rays_user_cgroup(folder):
    (folder / "node.yaml").write_text(json.dumps(config(default={"cgroup": {"memory": "250Mi"}})))
    # Ray empties the cgroup that it is given, and cannot move the root's kernel threads.
    (ROOT / "cgroup.subtree_control").write_text("+cpu +memory")
    (ROOT / "for-ray").mkdir()
    settings = {
        "cgroup_path": str(ROOT / "for-ray"),
        "enable_resource_isolation": True,
        "system_reserved_cpu": 1,
        "system_reserved_memory": psutil.virtual_memory().total // 2,
    }
    env = {"RAYENV": "1", "RAYENV_CONFIG": str(folder / "node.yaml")}
    cgroup, cap = run_driver(JOB, env, init=settings).split()
    _, _, node, side, own = cgroup.split("/")
    assert node.startswith("ray-node_") and side == "user" and own.startswith("rayenv-")
    assert int(cap) == 250 * 2**20
