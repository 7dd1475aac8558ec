"""Clusters in which some nodes run Ray's own agent, and what is sent to the agents' HTTP ports."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading

import pytest
import ray

from support.cluster import head, join, make_token, report
from support.common import require, until
from support.servers import make_certificate

ADDRESS = "127.0.0.1:6379"
TOKEN = "the-token-of-this-cluster"


@contextlib.contextmanager
def loopback_traffic():
    """Yields the packets of the tests' own network namespace, as they arrive."""
    every_protocol, packets, done = socket.htons(3), [], threading.Event()
    try:
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, every_protocol)
    except OSError as error:
        require(False, f"cannot read the loopback's packets: {error}")

    def read():
        while True:
            try:
                packets.append(tap.recv(1 << 17))
            except TimeoutError:
                if done.is_set():
                    return
            if packets and b"the last packet" in packets[-1]:
                return

    with tap, socket.socket(type=socket.SOCK_DGRAM) as sender:
        tap.bind(("lo", 0))
        tap.settimeout(0.2)
        reader = threading.Thread(target=read)
        reader.start()
        try:
            yield packets
        finally:
            sender.sendto(b"the last packet", ("127.0.0.1", 9))
            done.set()
            reader.join()


@pytest.mark.parametrize("security", ["token and TLS", "neither"])
def test_status_of_all_nodes_puts_no_token_on_the_network(folder, security):
    certificate, key = make_certificate(folder)
    env = {"RAY_AUTH_MODE": "disabled", "RAY_AUTH_TOKEN": TOKEN}
    if security == "token and TLS":
        env |= {"RAY_AUTH_MODE": "token", "RAY_USE_TLS": "1", "RAY_TLS_SERVER_KEY": str(key)}
        env["RAY_TLS_CA_CERT"] = env["RAY_TLS_SERVER_CERT"] = str(certificate)
    with head(folder, env=env) as started:
        assert started.returncode == 0, started.stderr
        stock = join(ADDRESS, folder, env=env | {"RAYENV": "0"})
        with loopback_traffic() as packets:
            nodes = report("status", "--cluster")["nodes"]
    ours, rays = sorted(nodes, key=lambda node: node["node_id"] == stock)
    assert (ours["agent"], rays["agent"]) == ("rayenv", "ray")
    assert "pip" in [plugin["name"] for plugin in ours["plugins"]]
    assert any(b"POST /rayenv_status" in packet for packet in packets)
    assert not any(TOKEN.encode() in packet for packet in packets)


# This driver runs a task for each env on its stdin, and prints Ray's messages and then "ran".
DRIVER = f"""
import json, ray, sys
ray.init({ADDRESS!r}, runtime_env=json.loads(sys.argv[1]))
for line in sys.stdin:
    options = {{"runtime_env": json.loads(line), "label_selector": {{"kind": "ours"}}}}
    print(ray.get(ray.remote(num_cpus=0, **options)(lambda: "ran").remote()), flush=True)
"""


@contextlib.contextmanager
def driver(output, env):
    """Yields a function that runs a task with an env on a node that has rayenv."""
    command = [sys.executable, "-u", "-c", DRIVER, json.dumps(env)]
    with (
        output.open("w") as file,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, text=True) as process,
    ):

        def run_task(task_env):
            done = output.read_text().splitlines().count("ran")
            print(json.dumps(task_env), file=process.stdin, flush=True)
            until(lambda: output.read_text().splitlines().count("ran") > done)

        yield run_task


def notices(output):
    """Returns the (field, short node id) pairs in the driver's notices about ignored fields."""
    pattern = r"runtime_env fields? (.*), which Ray's own agent ignores(.*)"
    return sorted(
        (field, node)
        for fields, nodes in re.findall(pattern, output.read_text())
        for field in re.findall(r"'(.*?)'", fields)
        for node in re.findall(r"(\w+) \(127.0.0.1\)", nodes)
    )


def test_a_driver_is_told_once_of_each_node_that_would_ignore_its_fields(folder, journal):
    make_token()
    ours = {**journal.variables(), "RAYENV": "1"}
    own, portable = folder / "own", folder / "portable"
    with head(folder, "--labels=kind=ours", env=ours) as started:
        assert started.returncode == 0, started.stderr
        join(ADDRESS, folder, env=ours)
        stock = join(ADDRESS, folder, env={"RAYENV": "0"})
        with driver(portable, {}) as run_portable, driver(own, {"first": {}}) as run_own:
            run_portable({"env_vars": {"A": "1"}, "warm_start": False, "unknown": 1})
            assert until(lambda: notices(own)) == [("first", stock[:12])]

            run_own({"plugins": {"last": {}}, "warm_start": {"preload": ["json"]}})
            until(lambda: len(notices(own)) >= 3)
            for node in report("status", "--cluster")["nodes"]:
                if node["agent"] == "rayenv":  # The replacement hosts must keep watching the job.
                    os.kill(node["pid"], signal.SIGKILL)
            late = join(ADDRESS, folder, env={"RAYENV": "0"})
            fields = ["first", "plugins.last", "warm_start"]
            expected = sorted((field, node[:12]) for field in fields for node in (stock, late))
            until(lambda: set(expected) <= set(notices(own)))
            assert notices(portable) == []

        with ray.init(ADDRESS):
            gcs = ray._private.worker.global_worker.gcs_client
            until(lambda: gcs.internal_kv_keys(b"mixed_cluster/", b"rayenv") == [])
        assert notices(own) == expected
