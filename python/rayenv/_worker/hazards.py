"""Detects process state that would make a template's forks differ from plain workers."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import stat
from typing import NamedTuple

GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/accel", "/dev/neuron", "/dev/dxg")
HARMLESS_DEVICES = ("/dev/null", "/dev/urandom", "/dev/random")
# Arrow's allocator starts this thread, and works without it in a fork.
HARMLESS_THREADS = ("jemalloc_bg_thd",)
TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)


def read_text(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="surrogateescape") as file:
        return file.read()
    return ""


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    path: str


def mapped_files() -> list[Mapping]:
    """Returns the parts of this process's memory that map a library or another file."""
    mappings = []
    for line in read_text("/proc/self/maps").split("\n"):
        fields = line.split(maxsplit=5)
        if len(fields) == 6 and fields[5].startswith("/"):
            start, end = (int(address, 16) for address in fields[0].split("-"))
            mappings.append(Mapping(start, end, fields[1], fields[5]))
    return mappings


def open_files() -> dict[str, str]:
    found = {}
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            found[number] = os.readlink(f"/proc/self/fd/{number}")
    return found


def other_threads() -> list[str]:
    others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
    names = (read_text(f"/proc/self/task/{thread}/comm").strip() for thread in others)
    return [name for name in names if name and name not in HARMLESS_THREADS]


def is_shareable(number: str, target: str) -> bool:
    """Forks share a descriptor's position, which does not matter to a log that is appended to."""
    flags = fcntl.fcntl(int(number), fcntl.F_GETFL)
    appends = flags & os.O_APPEND != 0 and flags & os.O_ACCMODE == os.O_WRONLY
    return target in HARMLESS_DEVICES or (appends and stat.S_ISREG(os.stat(int(number)).st_mode))


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


class Baseline:
    """The state of this process before it imported Ray and the preloads."""

    def __init__(self) -> None:
        self.inherited = set(open_files())
        self.folder = os.getcwd()
        self.on_sigterm = signal.getsignal(signal.SIGTERM)

    def hazard(self) -> str:
        """Returns why the process, as it is now, must not be forked, or ""."""
        files = {n: path for n, path in open_files().items() if n not in self.inherited}
        if gpu := next((path for path in files.values() if path.startswith(GPU_DEVICES)), None):
            return f"it holds a GPU context ({gpu})"
        if has_children():
            return "it has a child process"
        if other_threads():
            # A fork-aware thread pool, such as OpenBLAS's, stops its threads at the first fork.
            if (trial := os.fork()) == 0:
                os._exit(0)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(trial, 0)
            if count := len(other_threads()):
                return f"it runs {count} other thread{'s' * (count > 1)}, which a fork would lack"
        for number, target in files.items():
            if not is_shareable(number, target):
                return f"it holds {target} open, which all forks would share"
        if os.getcwd() != self.folder:
            return "it has changed the current folder"
        if signal.getsignal(signal.SIGTERM) != self.on_sigterm:
            return "it handles SIGTERM, and Ray would replace that handler in a fork"
        if any(signal.getitimer(timer)[0] for timer in TIMERS):
            return "it has set a timer, which a fork would lack"
        if " rw-s " in read_text("/proc/self/maps"):
            return "it has writable shared memory, which all forks would share"
        return ""
