"""Compiles an env's modules, once for all envs: python -c THIS LISTING PACKAGES DONE.

LISTING names the unpacked wheels in the wheel cache that were copied to PACKAGES. The file DONE is
created at the end. The script may be killed at any point, and a wheel may be evicted while it runs.
"""

import contextlib
import importlib.util
import itertools
import json
import os
import py_compile
import re
import struct
import sys
import warnings
from collections.abc import Iterator

BATCH_MODULES = 128
IMPORT = re.compile(r"\n(?:from (\.*)([\w.]*) import (\([^)]*|.*)|import ([\w.]+))")
Module = tuple[str, str, int, int]  # The arguments of compile_once.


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
        share(shared, own)  # This also replaces a worker's own copy, to save space.
        return
    if not is_compiled(own, time, size):
        mode = py_compile.PycInvalidationMode.TIMESTAMP
        py_compile.compile(source, own, doraise=True, invalidation_mode=mode)
    if is_compiled(own, time, size):  # False if a worker has modified the source.
        share(own, shared)


def imports_of(name: str, source: str) -> Iterator[str]:
    """Yields the names that a module's top level seems to import. Some are not modules."""
    package = name.split(".")[: None if source.endswith("/__init__.py") else -1]
    with contextlib.suppress(OSError), open(source, encoding="latin-1") as file:
        for dots, origin, members, plain in IMPORT.findall("\n" + file.read()):
            parts = package[: len(package) + 1 - len(dots)] if dots else []
            parts += filter(None, (origin or plain).split("."))
            yield from (".".join(parts[: count + 1]) for count in range(len(parts)))
            yield from (".".join([*parts, member]) for member in re.findall(r"\w+", members))


def in_import_order(modules: dict[str, Module]) -> Iterator[Module]:
    """Yields what the top-level packages seem to import, then the other modules, tests last."""
    wanted = [name for name in modules if "." not in name]  # pip installs a dependency first.
    while wanted:
        if module := modules.pop(name := wanted.pop(), None):
            yield module
            wanted += reversed(list(imports_of(name, module[0])))
    yield from (modules[name] for name in sorted(modules, key=lambda name: ".tests." in name))


def in_compile_order(modules: dict[str, Module]) -> Iterator[Module]:
    """Reverses each batch, since a running worker compiles the batch from its first module."""
    ordered = in_import_order(modules)
    while batch := list(itertools.islice(ordered, BATCH_MODULES)):
        yield from reversed(batch)


def main(listing: str, packages: str, done: str) -> None:
    warnings.simplefilter("ignore")
    with open(listing, "rb") as file:
        wheels = [os.fsdecode(path) for path in file.read().split(b"\0")[:-1]]
    modules = {}
    for wheel in wheels:
        with contextlib.suppress(OSError, ValueError), open(f"{wheel}/about.json", "rb") as file:
            about = json.load(file)
            for path, (size, _mode) in about["files"].items():
                if path.endswith(".py"):
                    name = path[:-3].removesuffix("/__init__").replace("/", ".")
                    places = (f"{packages}/{path}", f"{wheel}/files/{path}")
                    modules[name] = (*places, about["time"], size)
    for module in in_compile_order(modules):
        with contextlib.suppress(OSError, py_compile.PyCompileError):
            compile_once(*module)
    os.makedirs(os.path.dirname(done), exist_ok=True)
    with open(done, "wb"):
        pass


if __name__ == "__main__":
    main(*sys.argv[1:])
