"""Real pip, with wheels that the tests make."""

import socket
import subprocess
import sys
import uuid

import psutil
import pytest

from support.agent import SetupFailed
from support.common import WORKING_DIR, from_folder, make_wheel, make_zip, until


def shell(agent, env, script):
    launch = agent.create_worker(uuid.uuid4().hex, env)
    return subprocess.check_output(["/bin/sh", "-ec", script], env=dict(launch.env), text=True)


def test_pip_installs_into_a_copy_of_the_nodes_virtualenv(start_agent, folder):
    agent = start_agent({"RAYENV_CACHE_DIR": f"{folder}/a b"}, python=sys.executable)
    make_wheel(folder, "tool", requires=["msgpack"])  # Only the node has msgpack.
    make_wheel(folder, "pluggy", "99.0")  # The node has another version of pluggy.
    env = {"pip": from_folder(folder, "tool", "pluggy==99.0")}
    script = """tool
        python -c 'import msgpack, pluggy, sys; print(pluggy.VERSION, sys.prefix)'
        pip show tool | grep ^Version
        ray --version >/dev/null; command -v ray; echo $VIRTUAL_ENV"""
    tool, python, pip, ray, venv = shell(agent, env, script).splitlines()
    assert (tool, python, pip, ray) == ("1.0", f"99.0 {venv}", "Version: 1.0", f"{venv}/bin/ray")
    assert venv.startswith(str(agent.cache))

    unrelated = {**env, "env_vars": {"TRIAL": "2"}}
    assert shell(agent, unrelated, "echo $VIRTUAL_ENV") == venv + "\n"


def test_the_install_follows_the_jobs_files_and_variables(agent, folder):
    for version in ("1.0", "2.0"):
        make_wheel(folder / version, "tool", version)
    for version in ("1.0", "2.0"):
        files = {"pip.conf": f"[global]\nno-index = 1\nfind-links = {folder / version}\n"}
        env = {
            "working_dir": make_zip(folder / f"{version}.zip", {**files, "r.txt": "tool\n"}),
            "env_vars": {"PIP_CONFIG_FILE": f"{WORKING_DIR}/pip.conf", "PIP_FIND_LINKS": ""},
            "pip": [f"-r {WORKING_DIR}/r.txt"],
        }
        assert shell(agent, env, "tool") == f"{version}\n"


def test_an_edited_requirements_file_takes_effect(agent, folder):
    (folder / "outer.txt").write_text("-r inner.txt\n")
    for version in ("1.0", "2.0"):
        make_wheel(folder, "tool", version)
        (folder / "inner.txt").write_text(f"tool=={version}\n")
        env = {"pip": from_folder(folder, f"-r {folder}/outer.txt"), "first": version}
        assert shell(agent, env, "tool") == f"{version}\n"


def test_pip_failures_quote_pips_output_and_leave_no_install(agent, folder):
    make_wheel(folder, "ray", "0.1")
    make_wheel(folder, "needy", requires=["absent"])
    unchecked = {"packages": from_folder(folder, "needy"), "pip_install_options": ["--no-deps"]}
    for field, message in [
        (from_folder(folder, "no-such-package"), "No matching distribution found for no-such-pack"),
        (from_folder(folder, "ray==0.1"), "install Ray 0.1, but the node runs"),
        ({**unchecked, "pip_check": True}, "(?s)`pip check` failed.*needy 1.0 requires absent"),
    ]:
        with pytest.raises(SetupFailed, match=message):
            agent.create({"pip": field})
    assert "no-such-package" in (agent.logs / "runtime_env_setup-01000000.log").read_text()
    assert agent.stored("pip") == []
    assert agent.envs_in_use() == []


def test_secrets_stay_out_of_errors_and_logs(agent):
    env = {"env_vars": {"TOKEN": "hunter2"}, "pip": ["--no-index", "/absent/${TOKEN}.tar.gz"]}
    with pytest.raises(SetupFailed, match=r"/absent/\$\{TOKEN\}") as failure:
        agent.create(env)
    assert "hunter2" not in str(failure.value) + agent.all_logs()


def test_a_timeout_kills_pip(agent):
    host = psutil.Process(agent.host_pid)
    runners = set(host.children())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        index = f"--index-url http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(SetupFailed, match="(?s)timed out.*pip.*setup_timeout_seconds"):
            agent.create({"pip": [index, "tool"]}, setup_timeout_seconds=3)
        until(lambda: set(host.children()) <= runners, seconds=20)
        until(lambda: not agent.stored("pip"))
