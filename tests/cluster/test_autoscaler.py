"""Daemonsets under Ray's real autoscaler, with its fake provider. Set AUTOSCALER to v2 or v1."""

import json
import os
import time

import pytest
import ray
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

from rayenv import DaemonSet
from support.cluster import head as start_head
from support.common import TIMEOUT_S, until
from support.daemons import daemon_class, live_parts

IDLE_S = 2
SMALL = {"CPU": 2, "tag": 1, "object_store_memory": 100 * 2**20}
CONFIG = {
    "cluster_name": "test",
    "max_workers": 1,
    "idle_timeout_minutes": 0.1,
    "provider": {
        # The type fake_multinode reads its defaults from a file that Ray's wheel lacks.
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "gcs_address": "127.0.0.1:6379",
        "head_node_id": FAKE_HEAD_NODE_ID,
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "small": {"resources": SMALL, "node_config": {}, "min_workers": 0, "max_workers": 1},
    },
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    **{f"{kind}setup_commands": [] for kind in ("", "head_", "worker_")},
    **{f"{kind}_start_ray_commands": [] for kind in ("head", "worker")},
    "initialization_commands": [],
}


@pytest.fixture
def cluster(folder):
    (folder / "config.json").write_text(json.dumps(CONFIG))
    env = {
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_enable_autoscaler_v2": str(int(os.environ.get("AUTOSCALER", "v2") == "v2")),
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
    }
    flags = ["--num-cpus=0", f"--autoscaling-config={folder}/config.json"]
    with start_head(folder, *flags, env=env) as started:
        assert started.returncode == 0, started.stderr
        with ray.init("127.0.0.1:6379"):
            yield


@pytest.mark.usefixtures("cluster")
def test_members_step_aside_on_an_idle_node_return_with_work_and_let_the_node_scale_down():
    head = ray.get_runtime_context().get_node_id()
    plain = DaemonSet.create("plain", daemon_class(), idle_seconds=IDLE_S)
    options = {"options": {"num_cpus": 1}, "reserve": True, "idle_seconds": IDLE_S}
    reserved = DaemonSet.create("reserved", daemon_class(), **options)
    keeper = DaemonSet.create("keeper", daemon_class(), idle_seconds=None)
    where = ray.remote(resources={"tag": 1})(lambda: ray.get_runtime_context().get_node_id())
    node = ray.get(where.remote(), timeout=TIMEOUT_S * 2)

    def last(daemons):
        kinds = [event.kind for event in daemons.events() if event.node_id == node]
        return kinds[-1] if kinds else None

    def await_both(kind):
        until(lambda: last(plain) == last(reserved) == kind)

    await_both("stepped_aside")
    time.sleep(10)  # Longer than the autoscaler's idle time.
    assert (last(keeper), last(plain)) == ("joined", "stepped_aside")

    # An actor that takes no resources keeps the node busy, and so does a call to a member.
    on_node = {"num_cpus": 0, "label_selector": {"ray.io/node-id": node}}
    work = ray.remote(**on_node)(daemon_class()).remote()
    await_both("returned")
    assert plain.events(plain.events()[-1].number, timeout=IDLE_S * 2) == []
    ray.kill(work)
    await_both("stepped_aside")
    call = plain.actor(node).call.remote(lambda: time.sleep(IDLE_S * 2) or os.getpid())
    assert ray.get(call, timeout=TIMEOUT_S)
    assert last(reserved) == "stepped_aside"

    keeper.delete()
    await_both("left")
    assert [each["NodeID"] for each in ray.nodes() if each["Alive"]] == [head]
    assert [event.kind for event in plain.events() if event.node_id == head] == ["joined"]
    assert not [part for part in live_parts() if node in part]
