"""An agent with little memory and CPU refuses input over a limit, and names the limit."""

import contextlib
import gzip
import selectors
import socket
import tarfile

import pytest

from support.agent import SetupFailed
from support.cluster import run
from support.common import until

# The limits apply to each process. A host that exceeds either limit dies, so the host pid changes.
CAPS = ["prlimit", f"--data={512 << 20}", "--cpu=30"]
MIB = 1 << 20
DOUBLING = {f"V{n:02}": f"$V{n - 1:02}$V{n - 1:02}" if n else "x" for n in range(64)}


@pytest.fixture
def agent(start_agent):
    agent = start_agent(prefix=CAPS)
    yield agent
    assert agent.call("GetNode").pid == agent.host_pid
    assert agent.envs_in_use() == []
    until(lambda: not agent.stored())
    assert agent.shell({"env_vars": {"A": "1"}}, "echo $A") == "1"


ENVS = {
    "nested more than 100 deep": lambda: b"[" * (15 * MIB),
    "limit of 200000 values": lambda: b'{"a": [' + b"[]," * (5 * MIB) + b"0]}",
    "limit of 256 fields": lambda: {f"field{n}": 1 for n in range(100_000)},
    "longer than the 128KiB": lambda: {"env_vars": {"A": "x" * (15 * MIB)}},
    "V17 expands to more than the 128KiB": lambda: {"env_vars": DOUBLING},
    "B expands to more": lambda: {"env_vars": {"A": "x" * 100_000, "B": "$A" * 60_000}},
    "more than the 6MiB": lambda: {
        "env_vars": {"A": "x" * 100_000, **{f"B{n}": "$A" for n in range(100_000)}}
    },
    "limit of 64KiB": lambda: {"working_dir": "http" + "://%41" * MIB},
    "this node runs on the CPUs": lambda: {"cgroup": {"cpuset": "0-8191," * MIB}},
}


@pytest.mark.parametrize("message", ENVS)
def test_an_env_over_a_limit_is_refused(agent, message):
    with pytest.raises(SetupFailed, match=message):
        agent.create(ENVS[message]())


def test_too_many_log_files_are_refused(agent):
    with pytest.raises(SetupFailed, match="limit of 64 files"):
        agent.create({}, log_files=[f"{n}.log" for n in range(100_000)])


def test_an_archive_over_the_size_limit_is_refused(agent, folder):
    member = tarfile.TarInfo("file")
    member.size = 129 << 30
    (folder / "a.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(MIB)))
    with pytest.raises(SetupFailed, match="more than 128GiB"):
        agent.create({"working_dir": f"file://{folder}/a.tar.gz"})


def test_a_download_over_the_size_limit_is_refused(agent, web):
    web.files["/a.zip"], web.stated_size = b"PK", 129 << 30
    with pytest.raises(SetupFailed, match="limit of 128GiB"):
        agent.create({"working_dir": f"{web.http}/a.zip"})


YAMLS = {
    "not valid YAML: unexpected character in column 1": ",",
    "not valid YAML: unexpected character in column 12": '{"pip": []},\n',
    "limit of 1MiB": "# a comment\n" * MIB,
    "nested more than 32 deep": "a: " + "[" * 100_000,
    "more than 100000 values": "a0: &a0 [x]\n"
    + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
    "there are more than 100000": "a0: &a0 {}\n"
    + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(12)),
}


@pytest.mark.parametrize("message", YAMLS)
def test_a_malformed_or_oversized_yaml_file_is_refused(folder, message):
    (folder / "env.yaml").write_text(YAMLS[message])
    as_env = run("rayenv", "prepare", folder / "env.yaml", prefix=CAPS)
    as_config = run("rayenv", "cache", env={"RAYENV_CONFIG": f"{folder}/env.yaml"}, prefix=CAPS)
    for result in (as_env, as_config):
        assert result.returncode == 1 and message in result.stderr


@pytest.mark.parametrize(
    ("count", "header", "message"),
    [
        (512, "", b"512 open connections"),
        (0, "Content-Length: 16777217\r\n\r\n", b"limit of 16MiB"),
        (16, "Content-Length: 16777216\r\n\r\n", b"256MiB in all"),
    ],
)
def test_requests_over_the_connection_or_size_limits_are_refused(agent, count, header, message):
    def connect():
        connection = socket.create_connection(("127.0.0.1", agent.port), timeout=60)
        if header:
            connection.sendall(f"POST / HTTP/1.1\r\n{header}".encode())
        return connection

    with contextlib.ExitStack() as stack:
        answered = stack.enter_context(selectors.DefaultSelector())
        # The kernel hands over silent connections in any order, so any of them may be refused.
        for _ in range(count + 1):
            answered.register(stack.enter_context(connect()), selectors.EVENT_READ)
        ((refused, _),) = answered.select(60)
        assert message in refused.fileobj.makefile("rb").read()
    until(lambda: agent.http("/")[0] == 404)
