"""Only the agent's user can reach its sockets and files."""

import stat
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from support.common import from_folder, make_wheel, require, until

# This script connects as another user. It enters the socket's folder while it is still root, so
# that only the agent's own check can refuse the connection.
STRANGER = """
import os, socket, sys
os.chdir(sys.argv[1])
os.setuid(65534)
with socket.socket(socket.AF_UNIX) as connection:
    connection.settimeout(60)
    connection.connect(sys.argv[2])
    print(connection.recv(100))
"""


def test_sockets_records_and_the_store_are_in_private_folders(agent, folder):
    make_wheel(folder, "tool")
    agent.create_worker("w", {"first": {}, "pip": from_folder(folder, "tool")})
    (record,) = agent.cache.glob("workers/**/w*.json")
    for path in (agent.sockets / "launch", agent.sockets / "grpc", record, *agent.stored("pip")):
        own = [each for each in path.parents if folder in each.parents]
        assert any(stat.S_IMODE(each.stat().st_mode) == 0o700 for each in own), path


@pytest.mark.parametrize("name", ["launch", "gRPC"])
def test_another_user_is_refused_even_if_the_sockets_mode_allows_access(agent, name):
    mapped = int(Path("/proc/self/uid_map").read_text().split()[2])
    require(mapped > 65534, "it takes root to be another user")
    agent.sockets.chmod(0o755)
    (agent.sockets / name.lower()).chmod(0o777)
    command = [psutil.Process().exe(), "-c", STRANGER, agent.sockets, name.lower()]
    assert subprocess.check_output(command, text=True) == "b''\n"
    until(lambda: f"refused user 65534 on the {name} socket" in agent.all_logs())


def test_the_agent_listens_on_the_nodes_address_and_the_dashboard_on_loopback(start_agent):
    agent = start_agent(flags=["--node-ip-address=127.0.0.2"])
    page = urlsplit(agent.call("GetNode").dashboard_url)
    sockets = [
        each
        for pid in (agent.process.pid, agent.host_pid)
        for each in psutil.Process(pid).net_connections()
    ]
    listening = {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
    assert listening == {("127.0.0.2", agent.port), ("127.0.0.1", page.port)}
