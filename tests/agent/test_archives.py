"""The agent unpacks what zipfile and tarfile can read, and writes only inside the target folder."""

import gzip
import importlib.util
import os
import random
import stat
import subprocess
import zipapp
import zipfile
from pathlib import Path

import pytest

from support.agent import SetupFailed
from support.common import INSTALLED, make_tar, make_zip, write_files


def make_zip_with_links(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            is_link = isinstance(content, Path)
            entry.external_attr = (stat.S_IFLNK | 0o777 if is_link else stat.S_IFREG | 0o644) << 16
            archive.writestr(entry, str(content))
    return f"file://{path}"


@pytest.fixture(params=["zip", "tar.gz"])
def pack(request, folder):
    make = make_zip_with_links if request.param == "zip" else make_tar
    return lambda files: make(folder / f"a.{request.param}", files)


def unpacked(agent, uri):
    """Maps each path in the unpacked archive to the file's text, or the link's target as a Path."""
    root = Path(agent.job({"working_dir": uri}, "import os; print(os.getcwd())"))
    paths = [path for path in root.rglob("*") if path.is_symlink() or path.is_file()]
    return {
        str(path.relative_to(root)): path.readlink() if path.is_symlink() else path.read_text()
        for path in paths
    }


def test_a_zip_from_macos_unpacks_without_its_macosx_folder(agent, folder):
    files = {"__MACOSX/app/._x": "", "app/run.sh": "echo ran", "app/données/read me.txt": "hello"}
    uri = make_zip(folder / "app (1).zip", files)
    assert unpacked(agent, uri) == {"run.sh": "echo ran", "données/read me.txt": "hello"}
    assert agent.shell({"working_dir": uri}, "./run.sh") == "ran"


def test_a_tar_with_a_mac_folder_has_two_top_folders_as_under_ray(agent, folder):
    files = {"__MACOSX/app/._x": "", "app/x": "1"}
    assert unpacked(agent, make_tar(folder / "a.tar.gz", files)) == files


def test_an_empty_zip_unpacks_to_an_empty_folder(agent, folder):
    assert unpacked(agent, make_zip(folder / "empty.zip", {})) == {}


def test_unusual_file_names_are_unpacked_unchanged(agent, pack):
    files = {"cafe\u0301.txt": "1", "caf\u00e9.txt": "2", "a\\b": "3", " a:b?.": "4", "한글": "5"}
    assert unpacked(agent, pack(files)) == files


def test_only_a_lone_top_folder_is_stripped(agent, pack):
    assert unpacked(agent, pack({"a/a/x": "1", "a/l": Path("a/x")})) == {
        "a/x": "1",
        "l": Path("a/x"),
    }
    for files in ({"a/x": "2", "l": Path("a/x")}, {"a/x": "3", "b/x": "4"}, {"x": "5"}):
        assert unpacked(agent, pack(files)) == files


def test_members_and_links_that_lead_outside_the_folder_are_skipped(agent, pack, folder):
    files = {
        "main.py": "",
        "../../../../../../evil": "x",
        f"{folder}/evil": "x",
        ".venv/bin/python": Path("/opt/laptop/bin/python3"),
        "up": Path(".."),
        "up/evil": "inside",
        "a/top": Path(".."),
        "through": Path("a/top/.."),
    }
    assert unpacked(agent, pack(files)) == {"main.py": "", "up/evil": "inside", "a/top": Path("..")}
    assert [path.parent.name for path in folder.rglob("evil")] == ["up"]
    assert "left out of the archive" in agent.all_logs()


def test_zips_from_dropbox_zipapp_windows_and_macos_unpack(agent, folder):
    # A zip from Dropbox starts with an entry for the root.
    assert unpacked(agent, make_zip(folder / "a.zip", {"/": "", "a": "1"})) == {"a": "1"}
    zipapp.create_archive(
        write_files(folder / "app", {"__main__.py": "2"}), folder / "b.zip", "python"
    )
    assert unpacked(agent, f"file://{folder}/b.zip") == {"__main__.py": "2"}
    with zipfile.ZipFile(folder / "c.zip", "w", zipfile.ZIP_LZMA) as archive:
        from_windows = zipfile.ZipInfo("lib\\a.py")
        from_windows.create_system = 0
        archive.writestr(from_windows, "3")
        archive.writestr("caf__", "")
    # macOS writes names in UTF-8 without setting the zip's UTF-8 flag.
    (folder / "c.zip").write_bytes(
        (folder / "c.zip").read_bytes().replace(b"caf__", "café".encode())
    )
    assert unpacked(agent, f"file://{folder}/c.zip") == {"lib/a.py": "3", "café": ""}


def test_a_tar_may_end_with_a_zip_and_a_gzip_with_padding(agent, folder):
    make_zip(folder / "in/inner.zip", {"inner": ""})
    assert agent.shell(tar(folder, "inner.zip"), "ls") == "inner.zip"
    packed = gzip.compress((folder / "a.tar.gz").read_bytes())
    (folder / "b.tar.gz").write_bytes(packed + b"trailing bytes")
    assert agent.shell({"working_dir": f"file://{folder}/b.tar.gz"}, "ls") == "inner.zip"


def test_a_damaged_archive_fails_the_setup_and_leaves_no_files(agent, pack, folder):
    uri = pack({"fine": "", "large": random.Random(1).randbytes(100_000).hex()})
    whole = (path := Path(uri.removeprefix("file://"))).read_bytes()
    for damaged in (whole[: len(whole) // 2], b"<html>", b""):
        path.write_bytes(damaged)
        with pytest.raises(SetupFailed, match=f"{uri}.*not a whole zip or tar"):
            agent.create({"working_dir": uri})
    assert list(folder.rglob("fine")) == []
    assert agent.envs_in_use() == []


def test_an_archive_with_too_many_members_is_refused(pack, folder):
    spec = importlib.util.spec_from_file_location("unpacker", INSTALLED / "_fetch/unpack.py")
    spec.loader.exec_module(unpacker := importlib.util.module_from_spec(spec))
    unpacker.MOST_MEMBERS = 2  # Python takes a minute to list the real limit's number of members.
    for names, answer in (("ab", "notice"), ("abc", "more than 2 members")):
        archive = pack(dict.fromkeys(names, "")).removeprefix("file://")
        assert answer in str(unpacker.main(archive, f"{folder}/{names}", "whole"))
    assert sorted(os.listdir(folder / "ab")) == ["a", "b"]


def tar(folder, *arguments):
    subprocess.run(["tar", "-C", folder / "in", "-cf", folder / "a.tar.gz", *arguments], check=True)
    return {"working_dir": f"file://{folder}/a.tar.gz"}


def test_a_sparse_file_keeps_its_size_and_a_file_may_be_listed_twice(agent, folder):
    write_files(folder / "in", {"app/file": "text", "app/hole": "", "app/tail": "x" * 65536})
    subprocess.run(["truncate", "-s1M", "hole", "tail"], cwd=folder / "in/app", check=True)
    env = tar(folder, "--gzip", "--sparse", "app", "app/file")
    assert agent.shell(env, "stat -c%s file hole tail").split() == ["4", "1048576", "1048576"]


def test_a_flipped_bit_in_a_gzip_fails_the_setup(agent, folder):
    (folder / "in").mkdir()
    (folder / "in/file").write_bytes(content := random.Random(1).randbytes(200_000))
    env = tar(folder, "--gzip", "file")
    damaged = bytearray((folder / "a.tar.gz").read_bytes())
    damaged[damaged.index(content[100_000:100_008])] ^= 1  # gzip leaves random bytes as is.
    (folder / "a.tar.gz").write_bytes(damaged)
    with pytest.raises(SetupFailed, match="gzip checksum is wrong"):
        agent.create(env)
    assert agent.stored() == []
