"""Plugins built for other ABI versions or with other compilers.

tests/cluster/test_nodes.py covers a plugin of a later major version.
"""

import shutil
import subprocess
from pathlib import Path

import pytest

from support.common import BUILT, CHECKOUT, INSTALLED, require


@pytest.fixture(params=[False, True], ids=["runner", "in_process"])
def load(request, start_agent):
    def start(file, **options):
        section = {"load": str(file), "in_process": request.param, "options": options}
        return start_agent(config={"plugins": {file.stem: section}})

    return start


def abi_of(agent, name):
    return next(plugin.abi for plugin in agent.call("ListPlugins").plugins if plugin.name == name)


@pytest.fixture(scope="module")
def built_with_libcxx(tmp_path_factory):
    require(shutil.which("clang++"), "needs clang++ and libc++")
    file = tmp_path_factory.mktemp("clang") / "hello.so"
    command = ["clang++", "-std=c++20", "-stdlib=libc++", "-shared", "-fPIC", f"-o{file}"]
    command += [f"-I{INSTALLED}/include", CHECKOUT / "plugin_api/example/hello.cc"]
    subprocess.run(command, check=True)
    libraries = subprocess.check_output(["ldd", file], text=True)
    assert "libc++.so" in libraries and "libstdc++" not in libraries
    return file


def test_a_c_plugin_built_for_the_first_release_works(load):
    agent = load(BUILT / "released_abi.so", colour="red")
    assert abi_of(agent, "released_abi") == "1.2"
    env = agent.create_worker("w", {"released_abi": 1}).env
    assert (env["RAN"], env["WORKER"], env["OPTIONS"]) == (b"ran", b"w", b'{"colour":"red"}')
    assert Path(env["STORED"].decode()).is_dir() and env["REOPENED"] == env["STORED"]
    assert Path(env["SHELF"].decode()).is_dir()
    agent.call("DeleteForWorker", worker_id="w")
    assert "released_abi: deleted" in agent.all_logs()


def test_a_plugin_built_for_a_later_minor_abi_version_works(load):
    agent = load(BUILT / "later_abi.so")
    assert abi_of(agent, "later_abi") == "1.99"
    assert agent.create_worker("w", {"later_abi": 1}).env["LATER"] == b"absent"


def test_a_plugin_built_with_clang_and_libcxx_works(load, built_with_libcxx):
    agent = load(built_with_libcxx, greeting="Ahoy")
    assert agent.create_worker("w", {"hello": {}}).env["HELLO_GREETING"] == b"Ahoy, worker w"
