import functools
import io
import os
import stat
import sys
import tarfile
import tempfile
import time
import venv
import zipfile
from pathlib import Path

import psutil
import pytest

import rayenv

CHECKOUT = Path(__file__).resolve().parents[2]
BUILT = CHECKOUT / "build/dev/tests"
INSTALLED = Path(rayenv.__file__).parent
NODE_PACKAGES = INSTALLED.parent
COMMANDS = Path(sys.executable).parent
SAMPLE_PLUGINS = CHECKOUT / "tests/plugins/python"
TIMEOUT_S = 60
WORKING_DIR = "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"
INSTALLERS = pytest.mark.parametrize("field", ["pip", "uv"])


def require(available, reason):
    """Skips the test if something that it needs is unavailable. In CI, fails the test instead."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def make_node_venv(folder):
    """Makes a small virtualenv that also sees the tests' packages, and returns its site-packages.

    An install copies its node's virtualenv, and the tests' own virtualenv is large.
    """
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    link = f"import site; site.addsitedir({str(NODE_PACKAGES)!r})\n"
    (packages / "outer.pth").write_text(link)
    return packages


@functools.cache
def small_python():
    folder = Path(tempfile.mkdtemp(prefix="node", dir=os.environ["RAY_TMPDIR"]))
    folder.chmod(0o755)
    make_node_venv(folder)
    return folder / "bin/python"


def until(condition, seconds=TIMEOUT_S):
    """Polls the condition, and returns its first true result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def make_zip(path, files):
    """Writes a zip of the files, and returns its URI. Files named *.sh are executable."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | (0o755 if name.endswith(".sh") else 0o644)) << 16
            archive.writestr(entry, content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(buffer.getvalue())
    return f"file://{path}"


def make_tar(path, files):
    """Like make_zip(), for a tar compressed as its suffix says. A Path value makes a symlink."""
    with tarfile.open(path, "w:" + path.suffix.lstrip(".").replace("tgz", "gz")) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755 if name.endswith(".sh") else 0o644
            if isinstance(content, Path):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, str(content), ""
            entry.size = len(content.encode())
            archive.addfile(entry, io.BytesIO(content.encode()))
    return f"file://{path}"


def package_files(name, files, version="1.0", requires=()):
    """Returns the files, plus the .dist-info files of a wheel or an installed package."""
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: more\n"
    files = {
        **files,
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return {**files, f"{info}/RECORD": "".join(f"{n},,\n" for n in [*files, f"{info}/RECORD"])}


def wheel_of(folder, name, files, version="1.0", requires=()):
    path = folder / f"{name}-{version}-py3-none-any.whl"
    make_zip(path, package_files(name, files, version, requires))
    return path


def make_wheel(folder, name, version="1.0", requires=(), build=None):
    """Writes a wheel with a module that has VERSION and BUILD, and a command to print VERSION."""
    files = {
        f"{name}.py": f"VERSION = {version!r}\nBUILD = {build!r}\n"
        "def main():\n    print(VERSION)\n",
    }
    command = f"[console_scripts]\n{name} = {name}:main\n"
    files[f"{name}-{version}.dist-info/entry_points.txt"] = command
    return wheel_of(folder, name, files, version, requires)


BACKEND = """
import os, zipfile
METADATA = "Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0"
def prepare_metadata_for_build_wheel(folder, *args, **kwargs):
    os.mkdir(folder + "/{name}-1.0.dist-info")
    open(folder + "/{name}-1.0.dist-info/METADATA", "w").write(METADATA)
    return "{name}-1.0.dist-info"
def build_wheel(folder, *args, **kwargs):
    with open({journal!r}, "a") as journal:
        print("built", file=journal)
    with zipfile.ZipFile(folder + "/{name}-1.0-py3-none-any.whl", "w") as wheel:
        flags = os.environ.get("CFLAGS")
        wheel.writestr("{name}.py", open("source.py").read() + f"\\nFLAGS = {{flags!r}}")
        info = "{name}-1.0.dist-info/"
        wheel.writestr(info + "METADATA", METADATA)
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr(info + "RECORD", "")
    return "{name}-1.0-py3-none-any.whl"
"""


def source_project(name, build, journal, build_requires=()):
    """Returns the files of a source package whose module has BUILD and FLAGS.

    Each build of the package appends a line to the journal.
    """
    system = f"requires = {list(build_requires)}\nbuild-backend = 'backend'\nbackend-path = ['.']"
    imports = "".join(f"import {name}\n" for name in build_requires)
    return {
        "pyproject.toml": f"[build-system]\n{system}\n",
        "backend.py": imports + BACKEND.format(name=name, journal=str(journal)),
        "source.py": f"BUILD = {build!r}",
    }


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def from_folder(folder, *requirements):
    """Returns a pip field that installs from the folder, with no index."""
    return ["--no-index", f"--find-links {folder.as_uri()}", *requirements]
