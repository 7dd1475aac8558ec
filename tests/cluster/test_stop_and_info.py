"""`rayenv stop`, `info` and `status --cluster`, with two clusters and three nodes on a machine."""

import json
import os
import subprocess
import time

import psutil
import ray

from support.cluster import SMALL_FLAGS, head, join, processes_under, report, run
from support.common import COMMANDS, INSTALLED, is_alive, until
from support.servers import make_certificate

# On each node, an actor starts a child that leaves its parent and its session, and a child that
# ignores SIGTERM.
CHILDREN = """
import ray, subprocess, sys
ray.init(sys.argv[1])
@ray.remote(num_cpus=0, runtime_env={"env_vars": {"A": "1"}})
class Parent:
    def __init__(self):
        subprocess.run("setsid sleep 7001 & (trap '' TERM; exec sleep 7002) &", shell=True)
for node in ray.nodes():
    options = {"lifetime": "detached", "label_selector": {"ray.io/node-id": node["NodeID"]}}
    ray.get(Parent.options(**options).remote().__ray_ready__.remote())
"""


def live():
    return {pid for pid in psutil.pids() if is_alive(pid)}


def info(*flags, **options):
    result = run("rayenv", "info", "--json", *flags, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def stop(*flags):
    result = run("rayenv", "stop", *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_stop_ends_only_the_chosen_node_and_info_describes_each_node(folder):
    # This process connects to the cluster that stays up, since a driver cannot outlive its cluster.
    with head(folder / "a b's", port=6380) as started, ray.init("127.0.0.1:6380"):
        assert started.returncode == 0, started.stderr
        assert "\x1b" not in started.stdout
        job = ray.remote(lambda: (folder / "gate").read_text())
        os.mkfifo(folder / "gate")
        running = job.options(max_retries=0).remote()
        (spared,) = ray.nodes()
        time.sleep(2)
        others = live()
        check_two_nodes(folder / "b", others)
        (folder / "gate").write_text("done")
        assert ray.get(running, timeout=60) == "done"

        script = 'eval "$(rayenv info)"; echo "$node_manager_port|$raylet_socket"'
        output = subprocess.check_output(["sh", "-c", script], text=True)
        assert output == f"{spared['NodeManagerPort']}|{spared['RayletSocketName']}\n"
        assert info() == {
            "gcs_address": "127.0.0.1:6380",
            "node_ip_address": spared["NodeManagerAddress"],
            "node_manager_port": spared["NodeManagerPort"],
            "raylet_socket": spared["RayletSocketName"],
            "object_store_socket": spared["ObjectStoreSocketName"],
            "node_id": spared["NodeID"],
        }


def check_two_nodes(folder, others):
    """Checks info, status and stop on a head without rayenv and a second node with rayenv."""
    address = "127.0.0.1:6379"
    with head(folder, "--include-dashboard=true", command="ray") as started:
        assert started.returncode == 0, started.stderr
        head_id = info("--address=localhost:6379")["node_id"]
        node = join(address, folder, env={"RAYENV": "1"})
        assert run("python", "-c", CHILDREN, address).returncode == 0
        for command in ("stop", "info"):
            refused = run("rayenv", command, "--address", address)
            assert refused.returncode == 1
            assert head_id[:12] in refused.stderr and node[:12] in refused.stderr
        assert run("rayenv", "stop", "--address=").returncode == 2
        assert run("rayenv", "stop", "--address=127.0.0.1:1").returncode == 1
        assert info(env={"RAY_ADDRESS": "127.0.0.1:6380"})["gcs_address"] == "127.0.0.1:6380"
        assert info("--node-id", node[:12])["raylet_socket"].endswith("raylet.1")
        check_status_of_all(address, head_id, node)

        def listed(node_id):
            rows = stop("--node-id", node_id, "--dry-run").splitlines()[2:]
            return {int(row.split()[0]): row.split()[2] for row in rows}

        of_head, of_node = listed(head_id), listed(node)
        assert not of_head.keys() & of_node.keys()
        for names in (list(of_head.values()), list(of_node.values())):
            assert [names.count(name) for name in ("raylet", "log_monitor.py", "sleep")] == [
                1,
                1,
                2,
            ]
        assert {"gcs_server", "monitor.py", "dashboard.py"} <= set(of_head.values())

        log = folder / "session_latest/logs/monitor.log"
        with subprocess.Popen(["tail", "-f", log.resolve()], stdout=subprocess.DEVNULL) as reader:
            try:
                stop("--node-id", node)
                assert not live() & of_node.keys()
                kept = {"raylet", "gcs_server", "log_monitor.py", "dashboard.py", "sleep"}
                assert all(is_alive(pid) for pid, name in of_head.items() if name in kept)
                stop("--address", address)
                assert {psutil.Process(pid).name() for pid in live() - others} <= {"tail"}
                assert reader.poll() is None
            finally:
                reader.kill()
        assert not (folder / "ray_current_cluster").exists()


def check_status_of_all(address, stock, ours):
    command = ["status", "--cluster", "--address", address]
    nodes = {node["node_id"]: node for node in report(*command)["nodes"]}
    assert {name: node["agent"] for name, node in nodes.items()} == {stock: "ray", ours: "rayenv"}
    assert "env_vars" in [env["fields"][0] for env in nodes[ours]["environments"]]
    assert f"run without rayenv: {stock[:12]} (127.0.0.1)\n" in run("rayenv", *command).stdout


def test_info_works_with_token_and_tls_and_stop_ends_a_blocking_start_whose_raylet_died(folder):
    make_certificate(folder)
    env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "another-token", "RAY_USE_TLS": "1"}
    env["RAY_TLS_CA_CERT"] = env["RAY_TLS_SERVER_CERT"] = "certificate.pem"
    env["RAY_TLS_SERVER_KEY"] = "key.pem"
    command = [COMMANDS / "ray", "start", "--head", "--block", f"--temp-dir={folder}", *SMALL_FLAGS]
    with subprocess.Popen(command, env=os.environ | env, cwd=folder) as start:
        try:
            until(lambda: (folder / "ray_current_cluster").exists())
            (folder / "ray_current_cluster").write_text("127.0.0.1:1")
            # The command runs without the token and TLS variables, and without Python.
            values = info(commands=INSTALLED / "bin")
            assert values["gcs_address"] == "127.0.0.1:6379"
            (raylet,) = [each for each in processes_under(folder) if each.name() == "raylet"]
            ports = [each.laddr.port for each in raylet.net_connections()]
            assert values["node_manager_port"] in ports
            raylet.terminate()
            until(lambda: not is_alive(raylet.pid))
            assert "you have no Ray node" in run("rayenv", "info").stderr
            stop("--address", "127.0.0.1:6379")
            assert not is_alive(start.pid) and processes_under(folder) == []
        finally:
            start.kill()
