"""The store on a real file system that is full, or read-only."""

import os
import subprocess

import pytest

from support.agent import SetupFailed
from support.common import from_folder, make_wheel, make_zip, require, until

MIB = 2**20


@pytest.fixture
def remount(folder):
    """Puts the store on a tmpfs, in the mount namespace of scripts/isolated."""
    (cache := folder / "cache").mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", cache])
    require(mounted.returncode == 0, "cannot mount a tmpfs")
    yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", cache], check=True)
    subprocess.run(["umount", "--lazy", cache], check=True)


def served_zip(web, folder, files):
    """Serves a zip and returns its URL, since only a downloaded archive goes through the store."""
    make_zip(folder / "a.zip", files)
    web.files["/a.zip"] = (folder / "a.zip").read_bytes()
    return f"{web.http}/a.zip"


def large_env(field, web, folder):
    """Returns an env with a module `big` whose BUILD takes 2 MiB."""
    text = os.urandom(MIB).hex()
    if field == "working_dir":
        return {field: served_zip(web, folder, {"big.py": f"BUILD = {text!r}"})}
    make_wheel(folder, "big", build=text)
    return {field: from_folder(folder, "big==1.0")}


@pytest.mark.parametrize("field", ["working_dir", "pip", "uv"])
def test_a_full_disk_fails_the_setup_and_the_next_try_works(remount, agent, web, folder, field):
    env = large_env(field, web, folder)
    with pytest.raises(SetupFailed, match="No space left on device"):
        agent.create(env)
    until(lambda: not agent.stored())
    assert agent.shell({"env_vars": {"A": "up"}}, "echo $A") == "up"
    remount("size=256m")
    assert agent.python(env, "import big; print(len(big.BUILD))") == str(2 * MIB)


def test_a_read_only_disk_fails_the_setup_and_the_next_try_works(remount, agent, web, folder):
    env = {"working_dir": served_zip(web, folder, {"file": "whole"})}
    until(lambda: subprocess.run(["mount", "-o", "remount,ro", agent.cache]).returncode == 0)
    with pytest.raises(SetupFailed, match="Read-only file system"):
        agent.create(env)
    agent.kill_host()
    assert agent.shell({"first": {}}, "echo up") == "up"
    remount("rw")
    assert agent.shell(env, "cat file") == "whole"
