"""What would make a template's forks differ from plain workers."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
import sys
import weakref
from collections.abc import Callable

GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/accel", "/dev/neuron", "/dev/dxg")
HARMLESS_DEVICES = ("/dev/null", "/dev/urandom", "/dev/random")
# Arrow's allocator has it, and does without it in a fork.
HARMLESS_THREADS = ("jemalloc_bg_thd",)


def read_text(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="surrogateescape") as file:
        return file.read()
    return ""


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


def temporary_folders() -> list[Callable[[], object]]:
    """The finalizers that remove them."""
    registry = vars(weakref.finalize).get("_registry", {})
    is_for_one = "TemporaryDirectory._cleanup".__eq__
    return [f for f, info in registry.items() if is_for_one(getattr(info.func, "__qualname__", ""))]


class Baseline:
    """This process before it imported anything."""

    def __init__(self) -> None:
        self.inherited = set(open_files())

    def hazard(self) -> str:
        files = {n: path for n, path in open_files().items() if n not in self.inherited}
        if gpu := next((path for path in files.values() if path.startswith(GPU_DEVICES)), None):
            return f"it holds a GPU context ({gpu})"
        if has_children():
            return "it has a child process"
        if other_threads():
            # A pool that is built for forks, as OpenBLAS's is, stops at the first one.
            if (trial := os.fork()) == 0:
                os._exit(0)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(trial, 0)
            if count := len(other_threads()):
                return f"it runs {count} other thread{'s' * (count > 1)}, which a fork would lack"
        for number, target in files.items():
            if not is_shareable(number, target):
                return f"it holds {target} open, which all forks would share"
        if folders := temporary_folders():
            for folder in folders:
                folder()
            return "it has a temporary folder, which the first worker to exit would remove"
        if " rw-s " in read_text("/proc/self/maps"):
            return "it has writable shared memory, which all forks would share"
        return ""


def imported_files() -> list[str]:
    """Those whose change makes the template stale: one for each installed package, and all else."""
    library = os.path.dirname(os.__file__) + "/"
    files = []
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(path, str):
            continue
        if "." not in name if "-packages/" in path else not path.startswith(library):
            files.append(os.path.abspath(path))
    return files
