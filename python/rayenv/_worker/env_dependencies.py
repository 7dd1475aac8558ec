"""Finds the variables that a template's start depends on. See agent/warm/env_dependencies.h."""

from __future__ import annotations

import os
import sys
import types
from collections.abc import Iterator
from typing import Protocol

from .interposer import Interposer

EVERYTHING = "*"
# Modules that go through all variables, and the variables that each module uses. Ray imports tqdm
# if tqdm is installed.
HARMLESS_LISTINGS = {
    "ctypes.util": EVERYTHING,
    "fsspec.config": "FSSPEC*",
    "tqdm.utils": "TQDM_*",
    "wsgiref.handlers": "",  # job_change.py renews this module's copy of the variables.
}
# The modules between os.environ and the code that uses it.
ENVIRON_INTERNALS = (
    "os",
    "collections.abc",
    "_collections_abc",
    __name__,
    f"{__package__}.preloads",
)


def user_of_environ() -> types.FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in ENVIRON_INTERNALS:
        frame = frame.f_back
    return frame


class VariableListener(Protocol):
    def on_read(self, name: str) -> None: ...

    def on_write(self, name: str) -> None: ...

    def on_listing(self) -> None: ...


class WatchedVariables(dict[bytes, bytes]):
    """Replaces the dict behind os.environ, and tells `listener` about each access."""

    listener: VariableListener

    def __getitem__(self, name: bytes) -> bytes:
        self.listener.on_read(os.fsdecode(name))
        return super().__getitem__(name)

    def __setitem__(self, name: bytes, value: bytes) -> None:
        self.listener.on_write(os.fsdecode(name))
        super().__setitem__(name, value)

    def __delitem__(self, name: bytes) -> None:
        self.listener.on_write(os.fsdecode(name))
        super().__delitem__(name)

    def __iter__(self) -> Iterator[bytes]:
        self.listener.on_listing()
        return super().__iter__()


def use_for_environ(variables: dict[bytes, bytes]) -> None:
    vars(os.environ)["_data"] = vars(os.environb)["_data"] = variables


class EnvDependencies:
    """Records the variables that Python code uses, from construction until stop()."""

    def __init__(self, interposer: Interposer, names_so_far: set[str]) -> None:
        self.interposer = interposer
        self.names = names_so_far
        self.original: dict[bytes, bytes] = vars(os.environ)["_data"]
        self.watched = WatchedVariables(self.original)
        self.watched.listener = self
        use_for_environ(self.watched)
        # If a fork's /proc/PID/environ cannot be changed, all its variables must be the template's.
        if not interposer.show_in_proc([b"%s=%s" % entry for entry in self.original.items()]):
            self.names.add(EVERYTHING)

    def on_read(self, name: str) -> None:
        self.names.add(HARMLESS_LISTINGS.get(user_of_environ().f_globals.get("__name__", ""), name))

    def on_write(self, name: str) -> None:
        self.names.add(name)

    def on_listing(self) -> None:
        """Ray lists variables only to find the RAY_ ones, which are always dependencies."""

    def patterns(self) -> list[str]:
        self.interposer.collect()
        if not self.interposer.is_complete:
            return [EVERYTHING]
        return list(self.names.union(read.name for read in self.interposer.variable_reads))

    def stop(self) -> None:
        self.interposer.stop_logging()
        self.original.clear()
        self.original.update(self.watched.items())
        use_for_environ(self.original)
        self.watched.clear()  # It has the variables of the template's first worker.
