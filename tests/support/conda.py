"""A local channel for real conda. Its `python` runs the tests' Python, so nothing is downloaded."""

import hashlib
import io
import json
import os
import platform
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

from support.common import CHECKOUT, NODE_PACKAGES, make_zip, require

CONDA_HOME = CHECKOUT / "build/conda"
PACKAGES = f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"


def make_package(folder, name, release, files):
    """Writes a conda package, and returns the package's entry for the channel's index."""
    index = {"name": name, "version": release, "build": "0", "build_number": 0, "depends": []}
    index["subdir"] = "noarch"
    info = {"info/index.json": json.dumps(index), "info/files": "\n".join(files)}
    path = folder / f"{name}-{release}-0.tar.bz2"
    with tarfile.open(path, "w:bz2") as archive:
        for member, text in {**info, **files}.items():
            entry = tarfile.TarInfo(member)
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    content = path.read_bytes()
    return {path.name: {**index, "md5": hashlib.md5(content).hexdigest(), "size": len(content)}}


def make_ray_wheel(folder):
    """Writes a fake Ray wheel that only adds the node's packages to sys.path."""
    info = f"ray-{version('ray')}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: ray\nVersion: {version('ray')}\n"
    path = folder / f"ray-{version('ray')}-py3-none-any.whl"
    files = {
        "node.pth": f"{NODE_PACKAGES}\n",
        f"{info}/METADATA": metadata + "Provides-Extra: default\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    make_zip(path, files)
    return path


def make_channel(folder):
    """Makes the channel and the conda env "named", and returns the variables that a node needs."""
    require((CONDA_HOME / "bin/conda").exists(), "scripts/setup needs micromamba to install conda")
    python = Path(sys.executable).resolve()
    (folder / "lent").mkdir(parents=True)
    (folder / "lent/pip").symlink_to(NODE_PACKAGES / "pip")
    packages = {
        ("python", platform.python_version()): {
            "bin/python": f'#!/bin/bash\nexec -a "$0" {python} "$@"\n',
            "pyvenv.cfg": f"home = {python.parent}\ninclude-system-site-packages = false\n",
        },
        ("pip", "99"): {f"{PACKAGES}/pip.pth": f"{folder}/lent\n"},
        ("node-ray", "1"): {f"{PACKAGES}/node.pth": f"{NODE_PACKAGES}\n"},
    }
    for release in ("1.0", "2.0"):
        packages["greeter", release] = {
            f"{PACKAGES}/greeter.py": f"VERSION = {release!r}\n",
            "etc/conda/activate.d/greeter.sh": f'echo hi; export GREETED="{release} ${{WHO:-}}"\n',
        }
    (noarch := folder / "channel/noarch").mkdir(parents=True)
    index = {}
    for (name, release), files in packages.items():
        index |= make_package(noarch, name, release, files)
    (noarch / "repodata.json").write_text(json.dumps({"packages": index}))
    settings = {"channels": [noarch.parent.as_uri()], "default_channels": []}
    settings |= {"pkgs_dirs": [f"{folder}/pkgs"], "envs_dirs": [f"{folder}/envs"]}
    settings |= {"notify_outdated_conda": False, "number_channel_notices": 0}
    (folder / ".condarc").write_text(json.dumps(settings))
    variables = {"RAY_CONDA_HOME": str(CONDA_HOME), "CONDARC": str(folder / ".condarc")}
    command = [CONDA_HOME / "bin/conda", "create", "-qyn", "named", "python", "node-ray", "greeter"]
    subprocess.run(command, env={**os.environ, **variables}, check=True, stdout=subprocess.DEVNULL)
    return variables
