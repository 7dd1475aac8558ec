"""Sends and receives the agent's messages, in the format that agent/ipc/message.h describes."""

from __future__ import annotations

import _socket
import json
import socket
import struct
import sys
from collections.abc import Callable
from typing import Any

SIZE = struct.Struct("=I")
PATH_ENCODING = sys.getfilesystemencoding()
# Bound now, since a task may replace json.dumps and json.loads, as mock.patch does.
to_json = json.JSONEncoder(ensure_ascii=False).encode
from_json = json.JSONDecoder().decode


def connect_to(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(None)  # The job may have set a default.
    try:
        connection.connect(path)
    except OSError:
        connection.close()
        raise
    return connection


def convert_strings(value: Any, convert: Callable[[str], str]) -> Any:
    """A message's field is a number, a string or a list of strings."""
    if isinstance(value, list):
        return [text if text.isascii() else convert(text) for text in value]
    return convert(value) if isinstance(value, str) else value


def send(
    connection: _socket.socket, message: dict[str, Any], encoding: str = PATH_ENCODING
) -> None:
    def to_latin1(text: str) -> str:
        try:
            return text.encode(encoding, "surrogateescape").decode("latin-1")
        except UnicodeEncodeError:
            return text.encode(errors="replace").decode("latin-1")

    fields = {name: convert_strings(value, to_latin1) for name, value in message.items()}
    body = to_json(fields).encode()
    connection.sendall(SIZE.pack(len(body)) + body)


def receive(connection: _socket.socket, encoding: str = PATH_ENCODING) -> dict[str, Any]:
    """Raises ConnectionError if the agent has closed the connection."""

    def read(size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (part := connection.recv(size - len(data))):
                raise ConnectionError("the agent has closed the connection")
            data += part
        return data

    def from_latin1(text: str) -> str:
        return text.encode("latin-1").decode(encoding, "surrogateescape")

    fields = from_json(read(SIZE.unpack(read(SIZE.size))[0]).decode())
    return {name: convert_strings(value, from_latin1) for name, value in fields.items()}
