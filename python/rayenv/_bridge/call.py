"""The bridge's end of the runner protocol, which agent/runner/protocol.h describes."""

from __future__ import annotations

import json
import re
import socket
import struct
import threading
from collections.abc import Sequence
from typing import Any

SIZE = struct.Struct("=I")
OK, FAILED, CANCELLED = 0, 1, 2
# As in agent/loader/hook.h and plugin.h.
INIT, CREATE, DELETE_ENV = 0, 2, 3
SET_ENV, UNSET_ENV, INTERPRETER, ENTRYPOINT, PREPEND_PATH, WRAP, CLASS_PATH = 1, 2, 4, 5, 6, 8, 9
EXPAND, SETUP_ONLY, FALLBACK, REPLACE, INNER = 2, 4, 32, 64, 128


class HostError(Exception):
    """The agent refused a request, and has recorded why."""


def send(connection: socket.socket, *words: object) -> None:
    texts = (str(word).replace("\1", "\1" + "1").replace("\0", "\1" + "0") for word in words)
    body = b"".join(text.encode(errors="replace") + b"\0" for text in texts)
    connection.sendall(SIZE.pack(len(body)) + body)


def receive_exactly(connection: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (part := connection.recv(size - len(data))):
            raise ConnectionError("the agent has closed the call")
        data += part
    return bytes(data)


def receive(connection: socket.socket) -> list[str]:
    (size,) = SIZE.unpack(receive_exactly(connection, SIZE.size))
    words = receive_exactly(connection, size).decode(errors="replace").split("\0")[:-1]
    return [re.sub("\1([01])", lambda escape: chr(int(escape[1])), word) for word in words]


class Call:
    """One call of one hook. Any thread may use it."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.lock = threading.RLock()
        hook, _pid, _options, self.spec, self.runtime_env, self.env_id, *_ = receive(connection)
        self.hook = int(hook)

    def ask(self, *words: object) -> str:
        with self.lock:
            send(self.connection, *words)
            code, text, *_ = receive(self.connection)
        if int(code) != OK:
            raise HostError
        return text

    def ask_json(self, service: str) -> dict[str, Any]:
        return dict(json.loads(self.ask(service)))

    def cancelled(self) -> bool:
        try:
            self.ask("wait", 0)
        except (HostError, OSError):
            return True
        return False

    def edit(
        self, kind: int, flags: int = 0, name: str = "", value: str = "", args: Sequence[str] = ()
    ) -> None:
        whole_struct = 2**10
        self.ask("edit", whole_struct, kind, flags, name, value, *args)

    def finish(self, code: int) -> None:
        with self.lock:
            send(self.connection, "done", code)
            self.connection.close()
