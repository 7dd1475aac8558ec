"""`rayenv prepare` and `rayenv cache`."""

import json
import os
import pty
import subprocess
from pathlib import Path

import pytest

from support.agent import SetupFailed
from support.cluster import run
from support.common import (
    INSTALLERS,
    WORKING_DIR,
    from_folder,
    make_wheel,
    make_zip,
    small_python,
    until,
    write_files,
)
from support.projects import make_sdist


@pytest.fixture
def rayenv(folder):
    options = {"env": {"RAYENV_CACHE_DIR": f"{folder}/cache"}, "commands": small_python().parent}
    return lambda *words: run("python", "-m", "rayenv", *words, **options)


def test_a_node_uses_a_prepared_install_with_no_network(rayenv, start_agent, web, folder):
    packages = [make_wheel(folder, "tool", requires=["lib"]), make_sdist(folder, "lib")]
    files = {"r.txt": f"--index-url {web.publish(*packages)}\ntool==1.0\n"}
    write_files(folder / "project", files)
    lines = ["working_dir: project", "pip:", f"  - -r {WORKING_DIR}/r.txt", ""]
    (folder / "env.yaml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    prepared = rayenv("prepare", folder / "env.yaml")
    assert prepared.stdout.startswith("Prepared") and "pinned" not in prepared.stdout
    assert "pip: Successfully installed lib-1.0 tool-1.0" in prepared.stderr

    web.requests.clear()
    edited = make_zip(folder / "a.zip", {**files, "main.py": ""})
    env = {"working_dir": edited, "pip": [f"-r {WORKING_DIR}/r.txt"]}
    assert Path(start_agent({"POD": "1"}).job(env, "import tool; print(tool.__cached__)")).exists()
    assert web.requests == []


@INSTALLERS
def test_a_prepared_install_outlasts_a_write_and_a_full_store_with_no_network(
    rayenv, start_agent, web, folder, field
):
    index = web.publish(make_wheel(folder, "tool", requires=["dep"]), make_wheel(folder, "dep"))
    env = {field: [f"-i {index}", "tool==1.0"]}
    (folder / "env.json").write_text(json.dumps(env))
    prepared = rayenv("prepare", folder / "env.json", "--json")
    assert prepared.returncode == 0, prepared.stderr
    assert json.loads(prepared.stdout)["pinned"]
    web.files.clear()
    spoil = """import dep, os, subprocess, sys
print(subprocess.getoutput("tool"), dep.VERSION, os.path.exists(sys.prefix + "/log"))
open(sys.prefix + "/log", "w")
open(dep.__file__, "w")"""
    for size in ("10Gi", "2Mi", "10Gi"):
        agent = start_agent(config={"store_size": size})
        assert agent.job(env, spoil) == "1.0 1.0 False"
        if size == "2Mi":
            agent.job({field: [str(make_wheel(folder, "big", build="x" * 2**22))]}, "print()")
            until(lambda: not list(folder.glob("cache/store/v1/*/*/*/virtualenv/log")))
        agent.stop()


def test_a_prepared_archive_is_used_with_no_server_until_known_to_be_outdated(
    rayenv, start_agent, web, folder
):
    env, look = {"working_dir": f"{web.http}/a.zip"}, "import tool; print(tool.VERSION)"
    web.files["/a.zip"] = make_wheel(folder, "tool").read_bytes()
    start_agent().job(env, look)  # `prepare` will find the archive already in the store.
    (folder / "env.json").write_text(json.dumps(env))
    assert rayenv("prepare", folder / "env.json").returncode == 0
    web.files["/a.zip"] = 503
    assert start_agent().job(env, look) == "1.0"
    web.files["/a.zip"], web.sent_bytes = make_wheel(folder, "tool", "2.0").read_bytes(), 10
    with pytest.raises(SetupFailed, match="cut short"):
        start_agent().create(env)
    web.files["/a.zip"] = 503
    with pytest.raises(SetupFailed, match="503"):
        start_agent().create(env)


def test_prepare_takes_json_shows_progress_and_says_what_is_not_pinned(web, folder):
    index = web.publish(make_wheel(folder, "tool"))
    (folder / "env.json").write_text(json.dumps({"pip": [f"-i {index}", "tool"]}, indent="\t"))
    screen, terminal = pty.openpty()
    env = {**os.environ, "RAYENV_CACHE_DIR": f"{folder}/cache", "TERM": "xterm"}
    command = [small_python(), "-m", "rayenv", "prepare", folder / "env.json"]
    assert b"Not every requirement is pinned" in subprocess.check_output(
        command, env=env, stderr=terminal
    )
    assert b"\r\x1b[Kpip " in os.read(screen, 65536)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pip: [a\n", "env.yaml:"),
        ("", "must hold a runtime_env's fields"),
        ("pips: [a]", "did you mean 'pip'"),
        ("pip: [a]\nenv_vars: {N: 1}", "env.yaml:2: env_vars"),
        ("pip: absent.txt", "'absent.txt' does not exist"),
        ("pip: [--no-index, absent]", "No matching distribution found for absent"),
    ],
)
def test_prepare_names_the_error_in_a_bad_env_file(rayenv, folder, text, message):
    (folder / "env.yaml").write_text(text)
    result = rayenv("prepare", folder / "env.yaml")
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr and "Traceback" not in result.stderr


def test_prepare_fails_for_an_env_larger_than_the_store(web, folder):
    (folder / "node.yaml").write_text("store_size: 1k\ncache_dir: cache")
    web.files["/a.zip"] = make_wheel(folder, "tool", build="x" * 9999).read_bytes()
    (folder / "env.yaml").write_text(f"working_dir: {web.http}/a.zip")
    result = run(
        "rayenv", "prepare", folder / "env.yaml", env={"RAYENV_CONFIG": f"{folder}/node.yaml"}
    )
    assert result.returncode == 1 and "raise store_size" in result.stderr


def test_the_cache_command_lists_verifies_and_prunes_entries(rayenv, agent, folder):
    where = "import os, sys; print(os.path.dirname(sys.prefix))"
    envs = {name: {"pip": from_folder(folder, name)} for name in "abc"}
    for name in envs:
        make_wheel(folder, name)
    spoiled = Path(agent.job(envs["a"], where))
    agent.job(envs["b"], where)
    with agent.running_job(envs["c"], where) as used:
        items = json.loads(rayenv("cache", "--json").stdout)["items"]
        assert [(item["label"], item["in_use"]) for item in items if item["label"] in envs] == [
            ("c", True),
            ("b", False),
            ("a", False),
        ]
        assert "in use     c\n" in rayenv("cache", "list").stdout
        assert rayenv("cache", "verify").returncode == 0

        (spoiled / "virtualenv/pyvenv.cfg").write_text("x")
        verified = rayenv("cache", "verify")
        assert verified.returncode == 1 and "pyvenv.cfg' was changed" in verified.stdout
        assert not spoiled.exists()

        assert rayenv("cache", "prune", "--keep", "1Gi").stdout.startswith("Removed 0 items")
        assert "--keep" in rayenv("cache", "prune", "--keep", "lots").stderr
        assert json.loads(rayenv("cache", "prune", "--json").stdout)["removed"] >= 1
        assert agent.stored() == [Path(used)]
