"""Archives as GNU tar writes them."""

import random
import subprocess

import pytest

from support.agent import SetupFailed
from support.common import write_files


def tar(folder, *arguments):
    subprocess.run(["tar", "-C", folder / "in", "-cf", folder / "a.tar.gz", *arguments], check=True)
    return {"working_dir": f"file://{folder}/a.tar.gz"}


def test_a_sparse_file_keeps_its_size_and_a_file_may_be_listed_twice(agent, folder):
    write_files(folder / "in", {"app/file": "text", "app/hole": "", "app/tail": "x" * 65536})
    subprocess.run(["truncate", "-s1M", "hole", "tail"], cwd=folder / "in/app", check=True)
    env = tar(folder, "--gzip", "--sparse", "app", "app/file")
    assert agent.shell(env, "stat -c%s file hole tail").split() == ["4", "1048576", "1048576"]


def test_a_flipped_bit_in_a_gzip_is_noticed(agent, folder):
    (folder / "in").mkdir()
    (folder / "in/file").write_bytes(content := random.Random(1).randbytes(200_000))
    env = tar(folder, "--gzip", "file")
    damaged = bytearray((folder / "a.tar.gz").read_bytes())
    damaged[damaged.index(content[100_000:100_008])] ^= 1  # Random bytes are stored as they are.
    (folder / "a.tar.gz").write_bytes(damaged)
    with pytest.raises(SetupFailed, match="gzip checksum is wrong"):
        agent.create(env)
    assert agent.stored() == []
