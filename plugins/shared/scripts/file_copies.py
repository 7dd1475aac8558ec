"""Copies files for an install, so that a write to one install reaches no other install."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

FICLONE = 0x40049409
BACKGROUND_NICENESS = 5  # pip goes first, since all later work waits for its resolution.
MAX_PROCESSES = 8
MIN_ITEMS_PER_PROCESS = 100
Item = TypeVar("Item")
devices_with_no_clones: set[int] = set()


def copy_file(source: str, target: str) -> os.stat_result:
    """Copies a file with its mode and mtime, which bytecode depends on. Returns its stat."""
    reader = os.open(source, os.O_RDONLY)
    try:
        info = os.fstat(reader)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            writer = os.open(target, flags, info.st_mode & 0o777)
        except FileExistsError:
            os.unlink(target)
            writer = os.open(target, flags, info.st_mode & 0o777)
        try:
            copy_content(reader, writer, info)
            os.utime(writer, ns=(info.st_atime_ns, info.st_mtime_ns))
        finally:
            os.close(writer)
    finally:
        os.close(reader)
    return info


def copy_content(reader: int, writer: int, info: os.stat_result) -> None:
    if info.st_dev not in devices_with_no_clones:
        try:
            fcntl.ioctl(writer, FICLONE, reader)  # Btrfs, XFS and ZFS then share the blocks.
            return
        except OSError:
            devices_with_no_clones.add(info.st_dev)
    left = info.st_size
    while left > 0 and (sent := os.sendfile(writer, reader, None, left)):
        left -= sent


def move_contents(source: str, target: str) -> None:
    """Merges the folder `source` into `target`, with one rename for each subfolder that is new."""
    os.makedirs(target, exist_ok=True)
    for entry in list(os.scandir(source)):
        is_merge = entry.is_dir() and os.path.isdir(f"{target}/{entry.name}")
        (move_contents if is_merge else os.rename)(entry.path, f"{target}/{entry.name}")


def link_or_copy(source: str, target: str) -> None:
    """Hard-links if possible. Only for files never modified in place, such as bytecode."""
    try:
        os.link(source, target)
    except FileNotFoundError:
        raise
    except OSError:  # The target exists, or no hard link is possible there.
        copy_file(source, target)


def share_bytecode(source_folder: str, target_folder: str) -> None:
    """Links a folder's __pycache__ into its copy. A worker may be writing to the source."""
    with contextlib.suppress(FileNotFoundError, PermissionError, NotADirectoryError):
        names = os.listdir(source := f"{source_folder}/__pycache__")
        os.makedirs(target := f"{target_folder}/__pycache__", exist_ok=True)
        for name in names:
            if name.endswith(".pyc"):
                with contextlib.suppress(FileNotFoundError):
                    link_or_copy(f"{source}/{name}", f"{target}/{name}")


def start_child(work: Callable[[], object], in_background: bool = False) -> int | None:
    """Forks a process that runs `work`, and exits with 1 if that raises. Returns its pid."""
    try:
        pid = os.fork()
    except OSError:  # A limit on processes has been reached.
        return None
    if pid == 0:
        try:
            os.nice(BACKGROUND_NICENESS if in_background else 0)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return pid


def in_parallel(work: Callable[[Item], object], items: Sequence[Item]) -> None:
    """Runs `work`, which must take no lock, in forked processes. Threads would wait for the GIL.

    If a child fails, the parent repeats that child's items, so that the caller gets the exception.
    """
    most = min(MAX_PROCESSES, len(os.sched_getaffinity(0)))
    count = max(1, min(most, len(items) // MIN_ITEMS_PER_PROCESS))

    def do_share(number: int) -> None:
        for item in items[number::count]:
            work(item)

    children = {number: start_child(partial(do_share, number)) for number in range(1, count)}
    try:
        do_share(0)
    finally:
        done = {number for number, pid in children.items() if pid and os.waitpid(pid, 0)[1] == 0}
    for number in set(range(1, count)) - done:
        do_share(number)
