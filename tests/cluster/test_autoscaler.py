"""Daemonsets under Ray's real autoscaler, on its fake provider. AUTOSCALER is v2 or v1."""

import os
import time

import pytest
import ray
from ray.cluster_utils import AutoscalingCluster

from rayenv import DaemonSet
from support.cluster import make_token
from support.common import PATIENCE_S, until
from support.daemons import daemon_class, live_parts

IDLE_S = 2
NODE_TYPE = {"node_config": {}, "min_workers": 0, "max_workers": 1}
MEMORY = {"object_store_memory": 100 * 2**20}


@pytest.fixture
def cluster(monkeypatch):
    make_token()
    is_second = os.environ.get("AUTOSCALER", "v2") == "v2"
    monkeypatch.setenv("RAY_enable_autoscaler_v2", str(int(is_second)))
    cluster = AutoscalingCluster(
        {"CPU": 0, **MEMORY},
        {"small": {"resources": {"CPU": 2, "tag": 1, **MEMORY}, **NODE_TYPE}},
        autoscaler_v2=is_second,
        idle_timeout_minutes=0.1,
    )
    cluster.start()
    try:
        with ray.init("auto"):
            yield
    finally:
        cluster.shutdown()


@pytest.mark.usefixtures("cluster")
def test_members_step_aside_come_back_and_let_an_idle_node_go():
    head = ray.get_runtime_context().get_node_id()
    plain = DaemonSet.create("plain", daemon_class(), idle_seconds=IDLE_S)
    options = {"options": {"num_cpus": 1}, "reserve": True, "idle_seconds": IDLE_S}
    reserved = DaemonSet.create("reserved", daemon_class(), **options)
    keeper = DaemonSet.create("keeper", daemon_class(), idle_seconds=None)
    where = ray.remote(resources={"tag": 1})(lambda: ray.get_runtime_context().get_node_id())
    node = ray.get(where.remote(), timeout=PATIENCE_S * 2)

    def last(daemons):
        kinds = [event.kind for event in daemons.events() if event.node_id == node]
        return kinds[-1] if kinds else None

    def await_both(kind):
        until(lambda: last(plain) == last(reserved) == kind)

    await_both("stepped_aside")
    time.sleep(10)  # Longer than the autoscaler's idle time.
    assert (last(keeper), last(plain)) == ("joined", "stepped_aside")

    # Work that takes no resources counts, and so does a call.
    on_node = {"num_cpus": 0, "label_selector": {"ray.io/node-id": node}}
    work = ray.remote(**on_node)(daemon_class()).remote()
    await_both("returned")
    assert plain.events(plain.events()[-1].number, timeout=IDLE_S * 2) == []
    ray.kill(work)
    await_both("stepped_aside")
    call = plain.actor(node).call.remote(lambda: time.sleep(IDLE_S * 2) or os.getpid())
    assert ray.get(call, timeout=PATIENCE_S)
    assert last(reserved) == "stepped_aside"

    keeper.delete()
    await_both("left")
    assert [each["NodeID"] for each in ray.nodes() if each["Alive"]] == [head]
    assert [event.kind for event in plain.events() if event.node_id == head] == ["joined"]
    assert not [part for part in live_parts() if node in part]
