"""The wheel cache: each file is downloaded, built, unpacked and compiled once.

The installed result must be the same as without the cache.
"""

import importlib.util
import os
import py_compile
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.agent import SetupFailed
from support.common import (
    CHECKOUT,
    from_folder,
    make_tar,
    make_wheel,
    make_zip,
    source_project,
    until,
    wheel_of,
    write_files,
)

BUILD = "import lib; print(lib.BUILD, lib.FLAGS)"


@pytest.mark.parametrize("field", ["pip", "uv"])
def test_adding_a_package_downloads_only_that_package(agent, web, folder, field):
    wheels = [make_wheel(folder, name) for name in ("a", "b", "c")]
    index = "--index-url " + web.publish(*wheels)
    agent.job({field: [index, "a==1.0", "b==1.0"]}, "import a, b")
    web.requests.clear()
    agent.job({field: [index, "a==1.0", "b==1.0", "c==1.0"]}, "import a, b, c")
    assert set(web.downloads()) == {wheels[2].name}


@pytest.mark.parametrize("field", ["pip", "uv"])
def test_a_wheel_that_is_replaced_on_its_index_is_downloaded_again(agent, web, folder, field):
    for build, more in (("old", "b"), ("new", "c")):
        web.files.clear()
        index = web.publish(make_wheel(folder, "a", build=build), make_wheel(folder, more))
        assert agent.job({field: [f"-i {index}", "a", more]}, "import a; print(a.BUILD)") == build


def test_a_download_that_is_cut_short_is_not_kept(agent, web, folder):
    whole = web.files["/a-1.0-py3-none-any.whl"] = make_wheel(folder, "a").read_bytes()
    env = {"pip": [f"{web.http}/a-1.0-py3-none-any.whl"], "env_vars": {"PIP_RESUME_RETRIES": "0"}}
    web.sent_bytes = len(whole) - 40
    with pytest.raises(SetupFailed):
        agent.create(env)
    web.sent_bytes = None
    assert agent.job(env, "import a; print(a.VERSION)") == "1.0"


@pytest.mark.parametrize("field", ["pip", "uv"])
def test_pythonsafepath_does_not_stop_an_install(agent, folder, field):
    make_wheel(folder / "wheels", "a")
    env = {field: from_folder(folder / "wheels", "a"), "env_vars": {"PYTHONSAFEPATH": "1"}}
    assert agent.job(env, "import a; print(a.VERSION)") == "1.0"


def test_an_install_has_the_files_and_modes_that_plain_pip_writes(agent, web, folder):
    info, data = "odd-1.0.dist-info", "odd-1.0.data"
    files = {
        "odd/__init__.py": "",
        "odd/run.sh": "",
        "odd/large.bin": os.urandom(3 * 2**20),  # A large wheel is unpacked before its install.
        "odd/a b,c/ü.txt": "text",
        "odd/broken.py": "print 'python 2'",
        f"{data}/scripts/odd-script": "#!python\nprint(1)",
        f"{data}/data/share/odd.txt": "",
        f"{data}/purelib/odd/moved.py": "",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: odd\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    make_zip(wheel := folder / "wheels/odd-1.0-py3-none-any.whl", files)
    look = """if True:
        import importlib.metadata
        for file in sorted(importlib.metadata.files("odd")):
            if file.suffix != ".pyc":
                print(file, file.locate().stat().st_mode)"""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "plain"], check=True)
    plain = folder / "plain/bin/python"
    install = ["install", "--no-index", "-f", folder / "wheels", "odd"]
    subprocess.run([sys.executable, "-m", "pip", "--python", plain, *install], check=True)
    expected = subprocess.check_output([plain, "-c", look], text=True).strip()
    assert agent.job({"pip": [f"-i {web.publish(wheel)}", "odd"]}, look) == expected


def test_bytecode_is_compiled_in_the_background_and_shared_by_installs(agent, folder):
    for name in ("tool", "more"):
        make_wheel(folder / "wheels", name)
    where = "import tool; print(tool.__cached__)"
    first = Path(agent.job({"pip": from_folder(folder / "wheels", "tool")}, where))
    until(lambda: first.exists() and first.stat().st_nlink == 2)
    second = agent.job({"pip": from_folder(folder / "wheels", "tool", "more")}, where)
    assert first != Path(second) and first.samefile(second)


@pytest.mark.parametrize("size", [10, 3 * 2**20])  # A large wheel is unpacked before its install.
def test_the_cache_keeps_a_wheel_unpacked_from_its_second_install_on(agent, web, folder, size):
    data = os.urandom(size)
    wheels = [make_wheel(folder, name) for name in ("tool", "a", "b", "c")]
    with zipfile.ZipFile(wheels[0], "a") as wheel:
        wheel.writestr("tool_data/data.bin", data)
    index, kept = "--index-url " + web.publish(*wheels), []
    for more in "abc":
        where = "import tool_data; print(*tool_data.__path__)"
        installed = Path(agent.job({"pip": [index, "tool==1.0", more]}, where)) / "data.bin"
        assert installed.read_bytes() == data
        installed.write_bytes(b"a job's write")
        kept.append([path.stat().st_ino for path in agent.cache.glob("**/shelf/**/data.bin")])
    assert kept[0] == [] and len(kept[1]) == 1 and kept[2] == kept[1]


def test_a_wheel_that_ships_bytecode_installs_again_and_leaves_the_first_install_alone(
    agent, folder
):
    wheels = [make_wheel(folder / "wheels", name) for name in ("tool", "more")]
    with zipfile.ZipFile(wheels[0], "a") as wheel:
        wheel.writestr("shipped/__init__.py", "VALUE = 1")
        wheel.writestr(importlib.util.cache_from_source("shipped/__init__.py"), "stale")
    where = "import shipped; print(shipped.__cached__)"
    first = Path(agent.job({"pip": from_folder(folder / "wheels", "tool")}, where))
    until((agent.stored("pip")[0] / "__pycache__/compiled").exists)
    compiled = first.read_bytes()
    assert agent.job({"pip": from_folder(folder / "wheels", "tool", "more")}, where)
    assert first.read_bytes() == compiled and "attempt" not in agent.all_logs()


def test_a_wheel_with_only_metadata_installs(agent, folder):
    wheel_of(folder / "wheels", "empty", {})
    code = "import importlib.metadata as m; print(m.version('empty'))"
    assert agent.job({"pip": from_folder(folder / "wheels", "empty")}, code) == "1.0"


def test_bytecode_is_compiled_first_for_the_package_that_a_worker_is_importing(folder):
    bytecode = runpy.run_path(CHECKOUT / "plugins/shared/scripts/bytecode.py")
    files = {f"{top}/__init__.py": f"import {top}.used" for top in "abc"}
    files |= {f"{top}/{name}.py": "" for top in "abc" for name in ("used", "unused")}
    write_files(folder, files)
    modules = {
        path[:-3].removesuffix("/__init__").replace("/", "."): (str(folder / path),)
        for path in files
    }
    order = bytecode["in_compile_order"](modules)
    assert next(order) == "c.used"
    py_compile.compile(folder / "a/__init__.py")
    rest = list(order)
    assert rest[:2] == ["a.used", "b.used"] and sorted(["c.used", *rest]) == sorted(modules)


def test_interrupted_bytecode_compilation_resumes_at_the_next_use(start_agent, folder):
    make_wheel(folder / "wheels", "tool")
    env, agent = {"pip": from_folder(folder / "wheels", "tool==1.0")}, start_agent()
    compiled = Path(agent.job(env, "import tool; print(tool.__cached__)"))
    (entry,) = agent.stored("pip")
    until((entry / "__pycache__/compiled").exists)
    agent.stop()
    for file in (compiled, entry / "__pycache__/compiled"):
        file.unlink()
    start_agent().create(env)
    until(compiled.exists)


def test_a_source_package_is_built_once_for_each_compiler_setting(agent, web, folder):
    files = source_project("lib", "sdist", folder / "builds", build_requires=["helper"])
    make_tar(folder / "lib-1.0.tar.gz", {f"lib-1.0/{name}": text for name, text in files.items()})
    packages = [folder / "lib-1.0.tar.gz", make_wheel(folder, "helper"), make_wheel(folder, "more")]
    lines = ["--index-url " + web.publish(*packages), "lib==1.0"]
    for more, flags, builds in ([], "-O1", 1), (["more"], "-O1", 1), ([], "-O2", 2):
        env = {"pip": lines + more, "env_vars": {"CFLAGS": flags}}
        assert agent.job(env, BUILD) == f"sdist {flags}"
        assert len((folder / "builds").read_text().split()) == builds
    assert web.downloads() == sorted(package.name for package in packages)


@pytest.mark.parametrize("field", ["pip", "uv"])
def test_an_edit_to_a_local_project_or_a_new_commit_takes_effect(start_agent, folder, field):
    git = ["git", "-C", folder / "lib", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for build in ("old", "new"):
        project = write_files(folder / "lib", source_project("lib", build, os.devnull))
        for words in (["init"], ["add", "."], ["commit", "-m", build]):
            subprocess.run([*git, *words], check=True, capture_output=True)
        agent = start_agent()
        for line in (str(project), f"lib @ git+{project.as_uri()}"):
            assert agent.job({field: ["--no-index", line]}, BUILD) == f"{build} None"


def test_a_cached_wheel_bypasses_neither_a_hash_check_nor_a_sign_in(agent, web, folder):
    index = "--index-url " + web.publish(make_wheel(folder, "tool"))
    agent.create({"pip": [index, "tool==1.0"]})
    with pytest.raises(SetupFailed, match="DO NOT MATCH THE HASHES"):
        agent.create({"pip": [index, f"tool==1.0 --hash=sha256:{'0' * 64}"]})
    web.sign_in = "Basic bWU6aHVudGVyMg=="
    with pytest.raises(SetupFailed, match="No matching distribution"):
        agent.create({"pip": [index, "tool>=1"], "env_vars": {"PIP_NO_INPUT": "1"}})


def test_a_wheel_in_py_modules_falls_back_to_the_nodes_pip_settings(start_agent, web, folder):
    agent = start_agent({"PIP_INDEX_URL": web.publish(make_wheel(folder, "dep"))})
    env = {
        "py_modules": [make_wheel(folder, "app", requires=["dep"]).as_uri()],
        "env_vars": {"PIP_INDEX_URL": web.http + "/another"},
    }
    assert agent.python(env, "import dep; print(dep.VERSION)") == "1.0"


def test_a_wheel_in_py_modules_gets_the_jobs_pip_settings(agent, web, folder):
    variables = {"PIP_INDEX_URL": web.publish(make_wheel(folder, "dep"))}
    env = {"py_modules": [make_wheel(folder, "app", requires=["dep"]).as_uri()]}
    assert agent.job({**env, "env_vars": variables}, "import app, dep; print(dep.VERSION)") == "1.0"
