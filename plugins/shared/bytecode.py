"""Compiles an env's modules, once for all envs: python -c THIS LISTING PACKAGES DONE.

LISTING names the unpacked wheels on the shelf whose files PACKAGES has. The work may be cut short at
any point, and a wheel may be evicted meanwhile.
"""

import contextlib
import importlib.util
import json
import os
import py_compile
import struct
import sys
import warnings


def is_compiled(bytecode: str, time: int, size: int) -> bool:
    with contextlib.suppress(OSError), open(bytecode, "rb") as file:
        return file.read(16) == importlib.util.MAGIC_NUMBER + struct.pack("<III", 0, time, size)
    return False


def share(source: str, target: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(os.path.dirname(target))
    os.link(source, draft := f"{target}.{os.getpid()}")
    os.replace(draft, target)


def compile_once(source: str, original: str, time: int, size: int) -> None:
    own, shared = map(importlib.util.cache_from_source, (source, original))
    if is_compiled(shared, time, size):
        with contextlib.suppress(FileNotFoundError):
            if os.path.samefile(shared, own):
                return
        share(shared, own)  # Also in place of a worker's copy, which would only take room.
        return
    if not is_compiled(own, time, size):
        mode = py_compile.PycInvalidationMode.TIMESTAMP
        py_compile.compile(source, own, doraise=True, invalidation_mode=mode)
    if is_compiled(own, time, size):  # Unless a worker has written to the source.
        share(own, shared)


def main(listing: str, packages: str, done: str) -> None:
    warnings.simplefilter("ignore")
    with open(listing, "rb") as file:
        wheels = [os.fsdecode(path) for path in file.read().split(b"\0")[:-1]]
    modules = []
    for wheel in wheels:
        with contextlib.suppress(OSError, ValueError), open(f"{wheel}/about.json", "rb") as file:
            about = json.load(file)
            modules += [
                (f"{packages}/{name}", f"{wheel}/files/{name}", about["time"], size)
                for name, (size, _mode) in about["files"].items()
                if name.endswith(".py")
            ]
    # What a worker may import comes first.
    for module in sorted(
        modules, key=lambda module: "/tests/" in module[1].partition("/files/")[2]
    ):
        with contextlib.suppress(OSError, py_compile.PyCompileError):
            compile_once(*module)
    os.makedirs(os.path.dirname(done), exist_ok=True)
    with open(done, "wb"):
        pass


if __name__ == "__main__":
    main(*sys.argv[1:])
