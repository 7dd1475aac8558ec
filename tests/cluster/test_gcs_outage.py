"""An agent reaches a real GCS through a TCP proxy, which is down at first."""

import contextlib
import shutil
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from ray.experimental.internal_kv import _internal_kv_put

from support.agent import SetupFailed
from support.cluster import SMALL, make_token
from support.common import make_zip, until
from support.servers import free_port

URI = "gcs://_ray_pkg_0123456789abcdef.zip"
TIMEOUT = "RAY_gcs_rpc_server_reconnect_timeout_s"


def carry(source, target):
    with contextlib.suppress(OSError):
        shutil.copyfileobj(source.makefile("rb", 0), target.makefile("wb", 0), 4096)


@contextlib.contextmanager
def link(port, gcs_port):
    def serve(near, *_):
        with socket.create_connection(("127.0.0.1", gcs_port)) as far:
            threading.Thread(target=carry, args=[far, near], daemon=True).start()
            carry(near, far)

    with socketserver.ThreadingTCPServer(("127.0.0.1", port), serve) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield
        server.shutdown()


@pytest.fixture
def cluster():
    make_token()
    yield ray.init(address="local", **SMALL)
    ray.shutdown()


def test_a_setup_waits_out_a_short_gcs_outage_and_fails_in_a_long_outage(
    cluster, start_agent, folder
):
    make_zip(folder / "a.zip", {"file": "fetched", "other": ""})
    _internal_kv_put(URI, (folder / "a.zip").read_bytes())
    port, env = free_port(), {"working_dir": URI}
    cluster_id = ray._private.worker.global_worker.gcs_client.cluster_id.hex()
    flags = [f"--gcs-address=127.0.0.1:{port}", f"--cluster-id-hex={cluster_id}", "--token-auth"]
    hasty, patient = (start_agent({TIMEOUT: time}, flags=flags) for time in ("3", "60"))
    hasty.headers = patient.headers = {"Authorization": f"Bearer {make_token()}"}

    with pytest.raises(SetupFailed, match=f"the call to GCS at 127.0.0.1:{port} failed"):
        hasty.create(env)
    assert hasty.stored() == []
    with ThreadPoolExecutor() as pool:
        output = pool.submit(patient.shell, env, "cat file")
        until(patient.envs_in_use)
        with link(port, int(cluster.address_info["gcs_address"].rpartition(":")[2])):
            assert output.result() == "fetched"
            assert hasty.shell(env, "cat file") == "fetched"
