"""What the uv plugin needs of a virtualenv's Python: python -c THIS {find|begin|end} CACHE."""

import contextlib
import importlib.metadata
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

PACKAGES = Path(sysconfig.get_path("purelib"))
MARK = "LENT"


def find() -> None:
    """Print the path of uv, if there is one. That of a Python package comes first."""
    try:
        package = importlib.metadata.distribution("uv")
        files = [
            str(package.locate_file(file)) for file in package.files or [] if file.name == "uv"
        ]
    except importlib.metadata.PackageNotFoundError:
        files = []
    print(next(filter(os.path.isfile, files), shutil.which("uv") or ""), end="")


def lend() -> None:
    """uv follows no .pth file. So that it sees the node's packages, each gets an empty record."""
    seen = set()
    for package in list(importlib.metadata.distributions()):
        text = package.read_text("METADATA") or package.read_text("PKG-INFO")
        if not text or not package.name:
            continue
        name = re.sub(r"[-_.]+", "_", package.name).lower()
        is_own = Path(str(package.locate_file(""))) == PACKAGES
        if name not in seen and not is_own and re.fullmatch(r"\d[\w.+!]*", package.version):
            record = PACKAGES / f"{name}-{package.version}.dist-info"
            files = {
                "METADATA": text,
                "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                MARK: "",
            }
            files["RECORD"] = "".join(f"{record.name}/{file},,\n" for file in [*files, "RECORD"])
            record.mkdir()
            for file, content in files.items():
                (record / file).write_text(content, encoding="utf-8")
        seen.add(name)


def take_back() -> None:
    for mark in list(PACKAGES.glob(f"*.dist-info/{MARK}")):
        shutil.rmtree(mark.parent)


def drop_spoiled(cache: Path) -> None:
    """Envs have hard links to the wheels that uv unpacked, so their workers can write to those."""
    for wheel in cache.glob("archive-*/*"):
        with contextlib.suppress(FileNotFoundError):  # Another install has dropped it.
            finished = wheel.stat().st_ctime_ns  # When uv moved it here, whole.
            files = (
                os.lstat(os.path.join(folder, name))
                for folder, _, names in os.walk(wheel)
                for name in names
            )
            if any(file.st_mtime_ns > finished for file in files):
                # uv does not expect a wheel to be gone while a note of its own leads there.
                for note in [*cache.glob("wheels-*/**/*.rev"), *cache.glob("wheels-*/**/*.http")]:
                    if os.fsencode(wheel.name) in note.read_bytes():
                        note.unlink()
                wheel.rename(tempfile.mkdtemp(prefix=".", dir=cache.parent))
    with contextlib.suppress(FileNotFoundError):
        os.utime(cache)


def begin() -> None:
    drop_spoiled(Path(sys.argv[2]))
    lend()


if __name__ == "__main__":
    {"find": find, "begin": begin, "end": take_back}[sys.argv[1]]()
