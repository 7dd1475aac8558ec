"""Runs in a virtualenv before and after uv: python -c THIS {begin|end} FOLDER.

uv fails on an unreadable record (a package's .dist-info or .egg-info), which pip would skip. So
`begin` moves such records to FOLDER, and `end` puts them back. `begin` also prints the path of uv.
"""

import importlib.metadata
import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

PACKAGES = Path(sysconfig.get_path("purelib"))


def find_uv() -> str:
    """Returns the path of uv, preferring the uv of a Python package, or "" if there is none."""
    try:
        package = importlib.metadata.distribution("uv")
        files = [
            str(package.locate_file(file)) for file in package.files or [] if file.name == "uv"
        ]
    except importlib.metadata.PackageNotFoundError:
        files = []
    return next(filter(os.path.isfile, files), shutil.which("uv") or "")


def is_readable(record: Path) -> bool:
    from packaging.version import Version

    try:
        if (origin := record / "direct_url.json").exists():
            json.loads(origin.read_bytes())["url"]
        if "-" in record.stem:
            Version(record.stem.split("-")[1])
        name = "METADATA" if record.suffix == ".dist-info" else "PKG-INFO"
        return "Name:" in (record / name if record.is_dir() else record).read_text(encoding="utf-8")
    except (OSError, ValueError, KeyError, TypeError):
        return False


def package_name(record: Path) -> str:
    return record.stem.partition("-")[0].lower()


def records() -> list[Path]:
    return [*PACKAGES.glob("*.dist-info"), *PACKAGES.glob("*.egg-info")]


def begin(aside: Path) -> None:
    print(find_uv(), end="")
    aside.mkdir(exist_ok=True)
    for record in records():
        if not is_readable(record):
            record.rename(aside / record.name)


def end(aside: Path) -> None:
    installed = set(map(package_name, records()))
    for record in list(aside.iterdir()):
        if package_name(record) not in installed:
            record.rename(PACKAGES / record.name)


if __name__ == "__main__":
    {"begin": begin, "end": end}[sys.argv[1]](Path(sys.argv[2]))
