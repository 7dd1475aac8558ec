"""Finds the variables that a template's start depends on. agent/warm/reads.h has the patterns."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import resource
import sys
from collections.abc import Iterator
from typing import Any

from ._worker_hazards import read_text

EVERYTHING = "*"
QUOTED_NAME = re.compile(r"""["'](\w+)["']""")
READ_BY_NAME = re.compile(
    r"""(environ(\.get\(|\.setdefault\(|\[)|getenv\()\s*(["']\w+["']\s*[,)\]]|\w+\s*[,)\]])"""
    r"""|["'] (not )?in os\.environ"""
)


def read_at_startup() -> set[str]:
    """.pth files and what they import run before anything can watch, so their text has to tell."""
    paths = [
        entry.path
        for folder in sys.path
        if folder.endswith("-packages") and os.path.isdir(folder)
        for entry in os.scandir(folder)
        if entry.name.endswith(".pth")
    ]
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] not in (
            *sys.stdlib_module_names,
            "rayenv",
            "_rayenv",
            "__main__",
        ):
            paths.append(getattr(module, "__file__", None) or "")
    names = set()
    for text in map(read_text, paths):
        if re.search(r"\b(environb?|getenvb?|expandvars)\b", READ_BY_NAME.sub("", text)):
            return {EVERYTHING}
        if READ_BY_NAME.search(text):
            names.update(QUOTED_NAME.findall(text))
    return names


def children_so_far() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


class WatchedVariables(dict[bytes, bytes]):
    """Takes the place of the dict behind os.environ."""

    names: set[str]
    writes: list[bytes]
    listings = 0

    def __getitem__(self, name: bytes) -> bytes:
        self.names.add(os.fsdecode(name))
        return super().__getitem__(name)

    def __setitem__(self, name: bytes, value: bytes) -> None:
        self.names.add(os.fsdecode(name))
        self.writes.append(name)
        super().__setitem__(name, value)

    def __delitem__(self, name: bytes) -> None:
        self.names.add(os.fsdecode(name))
        super().__delitem__(name)

    def __iter__(self) -> Iterator[bytes]:
        self.listings += 1
        return super().__iter__()


def use_for_environ(variables: dict[bytes, bytes]) -> None:
    vars(os.environ)["_data"] = vars(os.environb)["_data"] = variables


class Reads:
    def __init__(self, traced: bool) -> None:
        self.tracer: Any = None
        if traced:
            _, has_own, own = os.environ.pop("LD_PRELOAD").partition(":")
            if has_own:
                os.environ["LD_PRELOAD"] = own
            with contextlib.suppress(AttributeError):  # The loader passed it over.
                library = ctypes.PyDLL(None)
                library.rayenv_take_reads.restype = ctypes.c_char_p
                library.rayenv_show_environ.restype = ctypes.c_bool
                self.tracer = library
        self.original: dict[bytes, bytes] = vars(os.environ)["_data"]
        self.watched = WatchedVariables(self.original)
        self.watched.writes = []
        self.watched.names = read_at_startup() if self.tracer else {EVERYTHING}
        use_for_environ(self.watched)
        # Where /proc would go on showing the template's variables, workers must have the same.
        if not self.show_in_proc([b"%s=%s" % entry for entry in self.original.items()]):
            self.watched.names.add(EVERYTHING)

    def show_in_proc(self, entries: list[bytes]) -> bool:
        block = b"".join(entry + b"\0" for entry in entries)
        size = ctypes.c_size_t(len(block))
        return bool(self.tracer and self.tracer.rayenv_show_environ(block, size))

    @contextlib.contextmanager
    def of_unknown_code(self) -> Iterator[set[str]]:
        """Yields what it reads by name. If it lists the variables, or runs a command, all count."""
        watched = self.watched
        earlier, before = watched.names, (watched.listings, children_so_far())
        own: set[str] = set()
        watched.names = own
        try:
            yield own
        finally:
            watched.names = earlier | own
        if (watched.listings, children_so_far()) != before:
            watched.names.add(EVERYTHING)
            own.difference_update(os.environ)

    def writes_of(self, name: str) -> int:
        return self.watched.writes.count(os.fsencode(name))

    def patterns(self) -> str:
        compiled = os.fsdecode(self.tracer.rayenv_take_reads(False)) if self.tracer else ""
        return "=".join([*self.watched.names, compiled])

    def stop(self) -> None:
        if self.tracer:
            self.tracer.rayenv_take_reads(True)
        self.original.clear()
        self.original.update(self.watched.items())
        use_for_environ(self.original)
