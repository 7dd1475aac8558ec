"""The Python side of rayenv-interposer.so, whose sources are in agent/warm/interposer."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator
from typing import NamedTuple


class CompiledRead(NamedTuple):
    name: str
    caller: int  # The address from which getenv was called.


class Interposer:
    def __init__(self) -> None:
        """Also removes the library from LD_PRELOAD, so that child processes do not load it."""
        path, has_others, others = os.environ.pop("LD_PRELOAD", "").partition(":")
        if has_others:
            os.environ["LD_PRELOAD"] = others
        if path.startswith(f"/proc/{os.getpid()}/fd/"):
            os.close(int(os.path.basename(path)))
        self.library = ctypes.PyDLL(None)
        # False if the dynamic loader skipped the library, or once the library's log has overflowed.
        self.is_complete = hasattr(self.library, "rayenv_collect_records")
        self.variable_reads: list[CompiledRead] = []
        self.files_read: set[str] = set()
        self.files_written: set[str] = set()
        # These three are recorded only inside logging_lookups().
        self.paths_checked: set[str] = set()
        self.folders_listed: set[str] = set()
        self.connections: set[str] = set()

    def collect(self) -> None:
        """Adds the library's new log records to this object's lists and sets."""
        if not self.is_complete:
            return
        size = ctypes.c_size_t()
        self.library.rayenv_collect_records.restype = ctypes.c_void_p
        address = self.library.rayenv_collect_records(ctypes.byref(size))
        if address is None:
            self.is_complete = False
            return
        kinds = {
            "r": self.files_read,
            "w": self.files_written,
            "s": self.paths_checked,
            "l": self.folders_listed,
            "n": self.connections,
        }
        for record in os.fsdecode(ctypes.string_at(address, size.value)).split("\0"):
            if record.startswith("v") and len(record) > 17:
                self.variable_reads.append(CompiledRead(record[17:], int(record[1:17], 16)))
            elif record[:1] in kinds:
                kinds[record[0]].add(record[1:])

    @contextlib.contextmanager
    def logging_lookups(self) -> Iterator[None]:
        self.library.rayenv_log_lookups(True)
        try:
            yield
        finally:
            self.library.rayenv_log_lookups(False)
            self.collect()

    def stop_logging(self) -> None:
        self.library.rayenv_stop_logging()

    def forget(self) -> None:
        """Drops the recorded paths, some of which name the first job's folders."""
        for paths in (self.files_read, self.files_written, self.paths_checked, self.folders_listed):
            paths.clear()

    def show_in_proc(self, entries: list[bytes]) -> bool:
        """Makes /proc/PID/environ show these NAME=VALUE entries. Returns False on failure."""
        if not self.is_complete:
            return False
        block = b"".join(entry + b"\0" for entry in entries)
        self.library.rayenv_show_environ.restype = ctypes.c_bool
        return bool(self.library.rayenv_show_environ(block, ctypes.c_size_t(len(block))))
