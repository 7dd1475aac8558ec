"""HTTP requests that arrive in pieces, share a connection, or arrive at the same time."""

import contextlib
import json
import os
import signal
import socket
import time

import psutil

from support.agent import JOB, MESSAGES

CACHED = {"env_vars": {"A": "1"}}
CREATE = b"POST /get_or_create_runtime_env HTTP/1.1\r\n"


def body_of(env):
    fields = {"serialized_runtime_env": json.dumps(env).encode(), "job_id": JOB.encode()}
    return MESSAGES["ray.rpc.GetOrCreateRuntimeEnvRequest"](**fields).SerializeToString()


def request_for(env):
    return CREATE + b"Content-Length: %d\r\n\r\n%b" % (len(body_of(env)), body_of(env))


def connect(agent):
    return socket.create_connection(("127.0.0.1", agent.port), timeout=60)


def context_from(stream):
    assert stream.readline() == b"HTTP/1.1 200 OK\r\n"
    headers = dict(line.split(b": ") for line in iter(stream.readline, b"\r\n"))
    body = stream.read(int(headers[b"Content-Length"]))
    reply = MESSAGES["ray.rpc.GetOrCreateRuntimeEnvReply"].FromString(body)
    return reply.serialized_runtime_env_context


def test_one_connection_serves_split_chunked_and_pipelined_requests(agent):
    context, body = agent.create(CACHED), body_of(CACHED)
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in (body[:5], body[5:], b""))
    with connect(agent) as connection, connection.makefile("rb") as stream:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in request_for(CACHED) + CREATE + b"Transfer-Encoding: chunked\r\n\r\n" + chunks:
            connection.send(bytes([byte]))
            time.sleep(0.001)
        connection.sendall(request_for(CACHED) * 3)
        assert [context_from(stream) for _ in range(5)] == [context] * 5
    assert agent.info().runtime_env_states[0].ref_cnt == 6


def test_a_reply_larger_than_the_sockets_buffers_arrives_whole(agent):
    env = {"config": {"padding": os.urandom(6 << 20).hex()}}
    agent.create(env)
    assert json.loads(agent.info().runtime_env_states[0].runtime_env) == env


def test_cached_requests_do_not_wait_for_a_setup_that_arrived_with_them(agent, folder):
    context = agent.create(CACHED)
    slow = {"first": {"wait": ["create", str(folder / "go")]}}
    supervisor = psutil.Process(agent.host_pid).parent()
    with contextlib.ExitStack() as stack:
        supervisor.send_signal(signal.SIGSTOP)
        streams = []
        for env in [CACHED, slow, *[CACHED] * 8]:
            connection = stack.enter_context(connect(agent))
            connection.sendall(request_for(env))
            streams.append(stack.enter_context(connection.makefile("rb")))
        supervisor.send_signal(signal.SIGCONT)
        waiting = streams.pop(1)
        assert [context_from(stream) for stream in streams] == [context] * 9
        (folder / "go").touch()
        assert context_from(waiting) == agent.create(slow) != context
    assert sorted(env.references for env in agent.envs_in_use()) == [2, 10]
