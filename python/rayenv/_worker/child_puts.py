"""Makes room under a worker's memory cap for what its child processes put in the object store.

The kernel charges an object store page to the process that first writes it. A worker reports its
own writes to the agent. A child, such as the driver of `ray job submit`, uses the folder that
plugins/cgroup/worker/child_puts.h describes.
"""

import contextlib
import fcntl
import os
import threading
import time
from pathlib import Path
from types import ModuleType

MIB = 2**20
NO_CAP = 2**62  # On cgroup v1, a limit of at least this value means no cap.


def raise_cap(file: Path, size: int) -> None:
    """Adds room for `size` bytes and their page tables. The agent takes back unused room."""
    with contextlib.suppress(OSError, ValueError):  # The kernel lacks the file, or it says "max".
        if (cap := int(file.read_text())) < NO_CAP:
            file.write_text(str(cap + size + size // 256 + MIB))


class PutReporter:
    def __init__(self, folder: Path) -> None:
        self.limits_file = folder / "limits"
        self.own_file = folder / f"{os.getpid()}-{time.monotonic_ns()}"
        # Guards all attributes below. A finalizer may report at any moment.
        self.lock = threading.RLock()
        self.pending = 0
        self.total = 0
        self.reported = (0, 0)
        self.is_reporting = False

    def on_put(self, more_pending: int, more_written: int) -> None:
        with self.lock:
            self.pending += more_pending
            self.total += more_written
            if self.is_reporting:
                return
            self.is_reporting = True
            try:
                with contextlib.suppress(OSError):  # A failure only leaves the memory cap lower.
                    while self.reported != (self.pending, self.total):
                        self.report(self.pending, self.total)
            finally:
                self.is_reporting = False

    def report(self, pending: int, total: int) -> None:
        growth = pending + total - sum(self.reported)
        with self.limits_file.open("r+") as limits:
            fcntl.flock(limits, fcntl.LOCK_EX)
            try:
                # The text has a fixed length, so the file is overwritten in place and never empty.
                with open(os.open(self.own_file, os.O_WRONLY | os.O_CREAT, 0o600), "w") as own:
                    own.write(f"{pending:020} {total:020}")
                self.reported = (pending, total)
                for file in limits.read().splitlines() if growth > 0 else []:
                    raise_cap(Path(file), growth)
            finally:
                fcntl.flock(limits, fcntl.LOCK_UN)  # A fork may have copied the descriptor.


def follow_puts(serialization: ModuleType, folder: str) -> None:
    """Call this as soon as `ray._private.serialization` has been executed."""
    import ray._private

    # A child may run any version of Ray.
    if not all(
        hasattr(serialization, f"{kind}SerializedObject") for kind in ("Raw", "MessagePack")
    ):
        return
    vars(ray._private)["serialization"] = serialization  # The import system has not set this yet.
    from . import activity

    # The key is the pid, since the child may fork before it connects to Ray.
    reporters: dict[int, PutReporter] = {}

    def on_put(more_pending: int, more_written: int) -> None:
        pid = os.getpid()
        reporter = reporters.get(pid) or reporters.setdefault(pid, PutReporter(Path(folder)))
        reporter.on_put(more_pending, more_written)

    activity.follow_puts(on_put)
