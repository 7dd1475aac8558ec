"""The bridge's end of one hook call. agent/runner/protocol.h defines the messages."""

from __future__ import annotations

import socket
import threading
from collections.abc import Sequence

from rayenv._bridge.abi import abi
from rayenv._worker import messages


class HostError(Exception):
    """The agent refused a request, and has recorded why."""


def send(connection: socket.socket, message_type: str, **fields: object) -> None:
    messages.send(connection, {"type": message_type, **fields}, "utf-8")


class Call:
    """One call of one hook. Any thread may use it."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.lock = threading.RLock()
        call = messages.receive(connection, "utf-8")
        self.hook, self.env_id = call["hook"], call["env_id"]
        self.spec, self.runtime_env = call["spec"], call["runtime_env"]

    def ask(self, function: str, **parameters: object) -> str:
        with self.lock:
            send(self.connection, "request", function=function, **parameters)
            reply = messages.receive(self.connection, "utf-8")
        if reply["code"] != abi.OK:
            raise HostError
        return str(reply["text"])

    def cancelled(self) -> bool:
        try:
            self.ask("wait", milliseconds=0)
        except (HostError, OSError):
            return True
        return False

    def edit(
        self, kind: int, flags: int = 0, name: str = "", value: str = "", args: Sequence[str] = ()
    ) -> None:
        self.ask("edit", kind=kind, flags=flags, name=name, value=value, args=list(args))

    def finish(self, code: int) -> None:
        with self.lock:
            send(self.connection, "done", code=code)
            self.connection.close()
