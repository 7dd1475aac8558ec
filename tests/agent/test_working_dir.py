import os
from pathlib import Path

import pytest

from support.agent import SetupFailed
from support.common import make_zip


def unpacked(agent, uri):
    cwd = agent.create_worker("w", {"working_dir": uri}).cwd
    agent.call("DeleteForWorker", worker_id="w")
    return Path(cwd)


def test_a_desktop_zip_unpacks_as_the_project(agent, folder):
    files = {"__MACOSX/app/._x": "", "app/run.sh": "", "app/données/read me.txt": "hello"}
    root = unpacked(agent, make_zip(folder / "app (1).zip", files))
    assert sorted(os.listdir(root)) == ["données", "run.sh"]
    assert (root / "données/read me.txt").read_text() == "hello"
    assert os.access(root / "run.sh", os.X_OK)


def test_an_empty_zip_is_an_empty_folder(agent, folder):
    assert os.listdir(unpacked(agent, make_zip(folder / "empty.zip", {}))) == []


def test_an_archive_is_unpacked_again_only_when_it_changes(agent, folder):
    uri = make_zip(folder / "latest.zip", {"v": "old"})
    assert unpacked(agent, uri) == unpacked(agent, uri)
    make_zip(folder / "latest.zip", {"v": "newer"})
    assert (unpacked(agent, uri) / "v").read_text() == "newer"


def test_a_bad_or_escaping_archive_leaves_nothing(agent, folder):
    escaping = make_zip(folder / "escaping.zip", {"fine": "", "../../../../evil": "x"})
    (folder / "cut.zip").write_bytes((folder / "escaping.zip").read_bytes()[:100])
    for uri, cause in [
        (escaping, "would land outside"),
        (f"file://{folder}/cut.zip", "not a whole"),
    ]:
        with pytest.raises(SetupFailed, match=f"{uri}.*{cause}"):
            agent.create({"working_dir": uri})
    assert [path for path in folder.rglob("*") if path.name in ("evil", "fine")] == []
    assert agent.envs_in_use() == []
