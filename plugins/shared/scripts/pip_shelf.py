"""pip's wheel cache: downloads, wheels built from source, and unpacked wheels.

Each item is a folder on the plugin's shelf, and appears atomically. docs/store.md has the format.

Many wheels are installed only once. So a wheel's first install takes the unpacked files out of the
cache, and the cache keeps the files from the wheel's second install on.
"""

from __future__ import annotations

import contextlib
import csv
import fcntl
import hashlib
import io
import itertools
import json
import os
import re
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from file_copies import (
    copy_file,
    in_parallel,
    link_or_copy,
    move_contents,
    share_bytecode,
    start_child,
)

FORMAT = 1
CHUNK_BYTES = 2**18
LARGE_FILE_BYTES = 2**18
LARGE_WHEEL_BYTES = 2**21
MAX_THREADS = 8
MAX_UNPACKERS = 8
known_hashes: dict[tuple[int, ...], str] = {}


def sha256_of(path: str) -> str:
    info = os.stat(path)
    identity = (info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns)
    if identity not in known_hashes:
        digest = hashlib.sha256()
        with open(path, "rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                digest.update(chunk)
        known_hashes[identity] = digest.hexdigest()
    return known_hashes[identity]


class Item:
    """One folder in the wheel cache. Entering it waits for any other install that holds it."""

    def __init__(self, shelf: str, kind: str, name: str, *key: object) -> None:
        digest = hashlib.sha256(repr((FORMAT, key)).encode()).hexdigest()[:32]
        self.shelf = shelf
        self.name = f"{kind}-{re.sub(r'[^A-Za-z0-9_.]', '-', name)[:60]}-{digest}"
        self.path = os.path.join(shelf, self.name)

    def __enter__(self) -> Item:
        self.lock = os.open(os.path.join(self.shelf, f".{self.name}"), os.O_RDWR | os.O_CREAT)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        self.found_on_entry = os.path.exists(self.path)
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.path)
        os.close(self.lock)

    def about(self) -> dict[str, Any]:
        """Returns the item's about.json, or an empty dict if the item does not exist."""
        try:
            with open(os.path.join(self.path, "about.json"), encoding="utf-8") as file:
                return dict(json.load(file))
        except (OSError, ValueError, TypeError):
            return {}

    @contextlib.contextmanager
    def draft(self, about: dict[str, Any]) -> Iterator[str]:
        """Yields a temp folder that then replaces the item. The host removes leftovers."""
        folder = tempfile.mkdtemp(prefix=".", dir=self.shelf)
        yield folder
        with open(os.path.join(folder, "about.json"), "w", encoding="utf-8") as file:
            json.dump({"format": FORMAT, **about}, file, separators=(",", ":"))
        if self.found_on_entry:
            with contextlib.suppress(FileNotFoundError):
                os.rename(self.path, f"{folder}.old")
        try:
            os.rename(folder, self.path)
        except OSError:
            if not self.about():  # A machine that cannot see this lock may have made the item.
                raise

    def keep_file(self, path: str, **about: object) -> None:
        with self.draft(
            {"name": os.path.basename(path), "sha256": sha256_of(path), **about}
        ) as new:
            link_or_copy(path, os.path.join(new, "file"))

    def take_file(self, folder: str) -> str | None:
        """Puts the cached file in `folder` and returns its path, or None if missing or damaged."""
        about, source = self.about(), os.path.join(self.path, "file")
        if not about or not os.path.exists(source) or sha256_of(source) != about["sha256"]:
            return None
        os.makedirs(folder, exist_ok=True)
        link_or_copy(source, target := os.path.join(folder, about["name"]))
        return target


def in_batches(sizes: dict[str, int]) -> list[list[str]]:
    """Gives each large file its own batch. Threads for small files would wait for the GIL."""
    large = [[name] for name, size in sizes.items() if size > LARGE_FILE_BYTES]
    large.sort(key=lambda batch: -sizes[batch[0]])
    return [[name for name, size in sizes.items() if size <= LARGE_FILE_BYTES], *large]


def is_shared(member: zipfile.ZipInfo) -> bool:
    """Returns whether pip installs the member as is, and does not rewrite, move or refuse it."""
    parts = member.filename.split("/")
    # The cache keeps its own bytecode in __pycache__, so pip installs a wheel's bytecode itself.
    unshared = {"", ".", "..", "__pycache__"}
    return not (parts[0].endswith((".dist-info", ".data")) or unshared & set(parts))


def write_rest(wheel: zipfile.ZipFile, shared: list[str], path: str) -> None:
    """Writes a copy of the wheel without the shared members. Its RECORD still lists them."""
    with zipfile.ZipFile(path, "w") as rest:
        for member in wheel.infolist():
            if is_shared(member) or member.is_dir():
                continue
            data = wheel.read(member)
            if re.fullmatch(r"[^/]+\.dist-info/RECORD", member.filename):
                rows = [row for row in csv.reader(data.decode().splitlines()) if row]
                listed = {row[0] for row in rows}
                text = io.StringIO()
                csv.writer(text).writerows(rows + [[n, "", ""] for n in shared if n not in listed])
                data = text.getvalue().encode()
            copy = zipfile.ZipInfo(member.filename)
            copy.external_attr = member.external_attr
            rest.writestr(copy, data)


def unpack(item: Item, wheel_path: str) -> None:
    before = item.about()
    # The time is in the past, so any later write gives a file a different mtime. The second install
    # keeps the time of the first, for which the cached bytecode is valid.
    mtime = before["time"] if before.get("first_install") else int(time.time()) - 2
    about: dict[str, Any] = {"time": mtime, "files": {}, "first_install": not item.found_on_entry}
    with zipfile.ZipFile(wheel_path) as wheel, item.draft(about) as draft:
        members = {member.filename: member for member in wheel.infolist() if is_shared(member)}
        for folder in {os.path.dirname(name) for name in members}:
            os.makedirs(f"{draft}/files/{folder}", exist_ok=True)
            if before.get("first_install"):
                share_bytecode(f"{item.path}/files/{folder}", f"{draft}/files/{folder}")

        def write(names: list[str]) -> None:
            for member in map(members.__getitem__, names):
                mode = 0o777 if member.external_attr >> 16 & 0o111 else 0o666
                fd = os.open(f"{draft}/files/{member.filename}", os.O_WRONLY | os.O_CREAT, mode)
                with wheel.open(member) as source, open(fd, "wb") as target:
                    shutil.copyfileobj(source, target, CHUNK_BYTES)
                    target.flush()
                    os.utime(fd, (mtime, mtime))
                    about["files"][member.filename] = [member.file_size, os.fstat(fd).st_mode]

        sizes = {name: member.file_size for name, member in members.items()}
        with ThreadPoolExecutor(min(MAX_THREADS, len(os.sched_getaffinity(0)))) as pool:
            list(pool.map(write, in_batches(sizes)))
        write_rest(wheel, list(members), f"{draft}/rest.zip")


def unpacked_item(shelf: str, wheel_path: str, sha256: str) -> Item:
    return Item(shelf, "unpacked", os.path.basename(wheel_path), sha256)


def has_files(item: Item, about: dict[str, Any]) -> bool:
    sample = itertools.islice(about.get("files", {}), 1)
    return bool(about) and all(os.path.exists(f"{item.path}/files/{name}") for name in sample)


class Unpackers:
    """Forked processes that unpack large wheels while pip goes on downloading and resolving."""

    def __init__(self, shelf: str) -> None:
        self.shelf = shelf
        self.pids: dict[str, int] = {}  # By the wheel's hash.

    def offer(self, path: str) -> None:
        if not path.endswith(".whl") or os.path.getsize(path) < LARGE_WHEEL_BYTES:
            return
        item = unpacked_item(self.shelf, path, sha256 := sha256_of(path))
        if sha256 in self.pids or has_files(item, item.about()):
            return
        if len(self.pids) >= MAX_UNPACKERS:
            self.wait_for(next(iter(self.pids)))

        def unpack_once() -> None:
            with item:
                if not has_files(item, item.about()):
                    unpack(item, path)

        # If the process fails, the install unpacks the wheel itself and reports the cause.
        if pid := start_child(unpack_once, in_background=True):
            self.pids[sha256] = pid

    def wait_for(self, *hashes: str) -> None:
        for sha256 in self.pids.keys() & hashes:
            os.waitpid(self.pids.pop(sha256), 0)


class DamagedFileError(Exception):
    """A file in the wheel cache has changed since it was unpacked."""


def place_files(item: Item, packages: str, with_bytecode: bool) -> bool:
    """Puts the item's files in `packages`. Returns False if the item is missing or damaged."""
    about = item.about()
    if not has_files(item, about) or not zipfile.is_zipfile(f"{item.path}/rest.zip"):
        return False

    def check(name: str, info: os.stat_result) -> None:
        size, mode = about["files"][name]
        if (info.st_size, info.st_mtime) != (size, about["time"]) or (
            (info.st_mode ^ mode) & 0o170700
        ):
            raise DamagedFileError(name)

    def copy(name: str) -> None:
        check(name, copy_file(f"{item.path}/files/{name}", f"{packages}/{name}"))

    try:
        if about.get("first_install"):
            with contextlib.suppress(OSError):  # In a container, `packages` is on another mount.
                move_contents(f"{item.path}/files", packages)
                for name in about["files"]:
                    check(name, os.lstat(f"{packages}/{name}"))
                return True
        for folder in {os.path.dirname(name) for name in about["files"]}:
            os.makedirs(f"{packages}/{folder}", exist_ok=True)
            if with_bytecode:
                share_bytecode(f"{item.path}/files/{folder}", f"{packages}/{folder}")
        in_parallel(copy, list(about["files"]))
    except (FileNotFoundError, DamagedFileError):
        return False
    return True


def install_shared(item: Item, wheel_path: str, packages: str, with_bytecode: bool) -> str:
    """Puts the wheel's shared members in `packages`, and returns a wheel of the rest."""
    tries = 0
    while not place_files(item, packages, with_bytecode):
        if (tries := tries + 1) > 2:  # After a move that failed halfway, the second try copies.
            raise OSError(f"the files in {item.path} do not keep their size or time")
        unpack(item, wheel_path)
        item.found_on_entry = True
    return f"{item.path}/rest.zip"
