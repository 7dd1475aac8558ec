"""Images for real podman, with no registry. For the QEMU guest only."""

import io
import json
import os
import subprocess
import sys
import tarfile
import uuid
from pathlib import Path

from support.agent import JOB
from support.common import CHECKOUT, require, small_python

OLD_VENV = CHECKOUT / "build/venv-oldest"
IMAGE = "localhost/base"  # The fixture image_id imports this image into podman.
LOOK = """
import json, os, time
seen = {"image": open("/etc/image").read(), "cwd": os.getcwd(), "pid": os.getpid()}
print(json.dumps({**seen, "uid": os.getuid(), "env": dict(os.environ)}), flush=True)
"""
STAY = LOOK + "time.sleep(600)"


def podman(*args, prefix=(), env=None):
    command = [*prefix, "podman", *args]
    return subprocess.check_output(command, text=True, env={**os.environ, **(env or {})}).strip()


def containers(**options):
    return podman("ps", "--all", "--format={{.Names}}", **options).split()


def configure(file):
    """Writes a containers.conf, and returns the variable that makes podman use the file.

    The file mounts this machine's libraries and Pythons into every container. An image that held
    them would take minutes to import under emulation.
    """
    require(os.path.exists("/usr/bin/podman"), "needs podman")
    folders = {"/usr", sys.base_prefix, sys.prefix, str(OLD_VENV), str(small_python().parents[1])}
    volumes = json.dumps([f"{folder}:{folder}:ro" for folder in sorted(folders)])
    file.write_text(f'[containers]\nvolumes = {volumes}\n[engine]\nevents_logger = "none"\n')
    return {"CONTAINERS_CONF": str(file)}


def import_image(name, venv=None, **options):
    """Imports an image into podman, and returns the image's id.

    In the image, /etc/image holds the image's name, and `python` is the virtualenv's Python.
    """
    venv = venv or small_python().parents[1]
    file = Path("/run", f"{uuid.uuid4().hex}.tar")
    with tarfile.open(file, "w") as archive:
        for link in ("bin", "lib", "lib64"):
            entry = tarfile.TarInfo(link)
            entry.type, entry.linkname = tarfile.SYMTYPE, f"usr/{link}"
            archive.addfile(entry)
        entry = tarfile.TarInfo("tmp")
        entry.type, entry.mode = tarfile.DIRTYPE, 0o1777
        archive.addfile(entry)
        for path, text in (("etc/image", name), ("etc/passwd", "root:x:0:0::/tmp:/bin/sh\n")):
            entry = tarfile.TarInfo(path)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    changes = [f"--change=ENV PATH={venv}/bin:/image/bin", "--change=ENV FROM_IMAGE=yes"]
    return podman("import", "--quiet", *changes, file, name, **options).removeprefix("sha256:")


class PythonWorker:
    """Runs the agent's command for `python -c CODE`. The command waits for AttachWorker."""

    def __init__(self, agent, env, code, prefix=()):
        self.id = uuid.uuid4().hex[:12]
        launch = agent.create_worker(self.id, env, job_id=JOB, args=["-c", code])
        self.argv = list(launch.argv)
        self.variables = {name: value.decode() for name, value in launch.env.items()}
        self.process = subprocess.Popen(
            [*prefix, "/bin/sh", "-c", 'echo; read line; exec "$@"', "sh", *self.argv],
            env=self.variables,
            cwd=launch.cwd or "/",
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.process.stdout.readline()
        agent.call("AttachWorker", worker_id=self.id, pid=self.process.pid)
        self.process.stdin.write("\n")
        self.process.stdin.close()

    def read(self):
        """Returns the next line that the worker prints, parsed as JSON."""
        return json.loads(self.process.stdout.readline())
