"""An install or a source build is reused if, and only if, all of its inputs are equal."""

import shutil

import pytest

from support.agent import SetupFailed
from support.common import (
    INSTALLERS,
    WORKING_DIR,
    from_folder,
    make_tar,
    make_wheel,
    make_zip,
    source_project,
    write_files,
)
from support.projects import make_sdist, project_files, value_of

READ_FLAG = "import os\nVALUE = os.environ.get('BUILD_OPS', 'off')"
PREFIX = "import sys; print(sys.prefix)"
NO_RETRIES = {"PIP_RETRIES": "0", "UV_HTTP_RETRIES": "0"}


@INSTALLERS
def test_a_source_build_is_repeated_when_any_variable_changes(start_agent, folder, field):
    make_sdist(folder / "wheels", "lib", prepare=READ_FLAG)
    make_wheel(folder / "wheels", "other")
    lines, agent = from_folder(folder / "wheels", "lib==1.0"), start_agent()
    flagged = {"env_vars": {"BUILD_OPS": "on"}}
    envs = [{field: lines}, {field: lines, **flagged}, {field: [*lines, "other==1.0"], **flagged}]
    assert [agent.job(env, value_of("lib")) for env in envs] == ["off", "on", "on"]
    assert agent.job(envs[0], value_of("lib")) == "off"
    assert len(agent.stored(field)) == 3
    assert start_agent({"BUILD_OPS": "node"}).job(envs[0], value_of("lib")) == "node"


def test_files_that_a_source_build_adds_to_its_virtualenv_are_in_each_install(
    start_agent, web, folder
):
    files = source_project("lib", "", folder / "journal")
    files["backend.py"] += """
import sys
if "build_wheel" in sys.argv:
    open(sys.prefix + "/corpus", "w").write("words")"""
    make_tar(sdist := folder / "lib-1.0.tar.gz", {f"lib/{name}": files[name] for name in files})
    lines = ["-i " + web.publish(sdist, make_wheel(folder, "other")), "lib==1.0"]
    envs = [{"pip": each, "env_vars": NO_RETRIES} for each in (lines, [*lines, "other==1.0"])]
    look, agent = "import sys; print(open(sys.prefix + '/corpus').read())", start_agent()
    assert [agent.job(env, look) for env in envs] == ["words", "words"]
    web.files.clear()  # A second cluster then has to copy the first cluster's install.
    assert start_agent().job(envs[1], look) == "words"


def test_a_new_cluster_fills_pips_target_folder_again(start_agent, folder):
    make_wheel(folder / "wheels", "lib")
    lines, target = from_folder(folder / "wheels", "lib==1.0"), folder / "target"
    env = {"pip": {"packages": lines, "pip_install_options": ["--target", str(target)]}}
    for _ in range(2):
        start_agent().create(env)
        assert (target / "lib-1.0.dist-info").exists()
        shutil.rmtree(target)


def test_a_source_build_gets_the_jobs_own_build_tools(agent, web, folder):
    prepare = "from arrays import VERSION as VALUE"
    sdist = make_sdist(folder, "lib", build_needs=["arrays"], prepare=prepare)
    lines = ["-i " + web.publish(sdist, make_wheel(folder, "arrays", "1.0")), "lib==1.0"]
    assert agent.job({"pip": lines}, value_of("lib")) == "1.0"
    web.publish(make_wheel(folder, "arrays", "2.0"))
    assert agent.job({"pip": [*lines, "arrays==2.0"]}, value_of("lib")) == "2.0"
    limit = str(write_files(folder, {"c.txt": "arrays<2"}) / "c.txt")
    variables = {"PIP_CONSTRAINT": limit, "PIP_BUILD_CONSTRAINT": limit}
    assert agent.job({"pip": lines, "env_vars": variables}, value_of("lib")) == "1.0"


def test_a_build_that_embeds_its_virtualenvs_path_is_not_shared(agent, folder):
    make_sdist(folder / "wheels", "lib", prepare="import sys\nVALUE = sys.prefix")
    make_wheel(folder / "wheels", "other")
    for more in ([], ["other"]):
        env = {"pip": from_folder(folder / "wheels", "lib", *more)}
        assert agent.job(env, "import lib, sys; print(lib.VALUE == sys.prefix)") == "True"


@pytest.mark.parametrize("editable", ["false", "true"])
@pytest.mark.parametrize("place", ["the working_dir", "the node"])
def test_each_job_runs_its_own_path_dependency(agent, folder, editable, place):
    more = f'[tool.uv.sources]\nlibrary = {{path = "../library", editable = {editable}}}\n'
    for value in ("old", "newer"):
        files = project_files("app", needs=["library"], more=more, at="app/")
        files |= project_files("library", value, at="library/")
        env = {"uv": [str(write_files(folder / "repository", files) / "app")]}
        if place == "the working_dir":
            env = {"working_dir": make_zip(folder / "a.zip", files), "uv": [f"{WORKING_DIR}/app"]}
        assert agent.job(env, value_of("library")) == value


@INSTALLERS
@pytest.mark.parametrize("flag", ["", "-e "])
def test_a_package_in_the_working_dir_is_reinstalled_when_any_file_changes(
    agent, folder, field, flag
):
    prepare = "VALUE = open('../VERSION').read()" if not flag else ""
    for value in ("old", "new"):
        files = project_files("app", value if flag else "", prepare=prepare, at="app/")
        env = {"working_dir": make_zip(folder / "a.zip", {**files, "VERSION": value})}
        env[field] = [f"{flag}{WORKING_DIR}/app"]
        assert agent.job(env, "open('app/result', 'w');" + value_of("app")) == value
    agent.job({**env, "config": {"setup_timeout_seconds": 99}}, "")
    assert len(agent.stored(field)) == 2  # What a job writes there causes no new install.


def test_a_new_cluster_gets_the_new_release_of_unpinned_packages(start_agent, web, folder):
    write_files(folder, {"win.txt": 'tool==1.0; sys_platform == "win32"', "loose.txt": "tool>=1"})
    index = "-i " + web.publish(
        make_wheel(folder, "tool"), make_wheel(folder, "app", requires=["tool"])
    )
    write_files(folder, {"pin.txt": "Tool == 1.0"})
    cases = [
        ("pip", ['tool==1.0; python_version < "3.8"', 'tool; python_version >= "3.8"'], "2.0"),
        ("uv", [f"-c {folder}/win.txt", "tool"], "2.0"),
        ("uv", [f"-c {folder}/loose.txt", f"-r {folder}/loose.txt"], "2.0"),
        ("uv", ["app==1.0"], "2.0"),
        ("uv", ["app==1.0", f"-c {folder}/pin.txt", "absent; python_version < '3'"], "1.0"),
    ]
    agent = start_agent()
    assert {agent.shell({field: [index, *lines]}, "tool") for field, lines, _ in cases} == {"1.0"}
    web.publish(make_wheel(folder, "tool", "2.0"))
    agent = start_agent()
    for field, lines, version in cases:
        web.requests.clear()
        assert agent.shell({field: [index, *lines]}, "tool") == version, lines
        assert bool(web.requests) == (version == "2.0")


@INSTALLERS
def test_pinned_requirements_use_the_last_install_when_the_index_is_down(
    start_agent, web, folder, field
):
    index = "-i " + web.publish(make_wheel(folder, "app", requires=["tool"]))
    pinned, loose = ({field: [index, line], "env_vars": NO_RETRIES} for line in ("app==1.0", "app"))
    for version in ("1.0", "2.0"):
        web.publish(make_wheel(folder, "tool", version))
        assert (earlier := start_agent()).shell(pinned, "tool") == version
    earlier.create(loose)
    web.files.clear()
    assert (agent := start_agent()).shell(pinned, "tool") == "2.0"
    assert "using an earlier cluster's install" in agent.all_logs()
    assert agent.job(pinned, PREFIX) != earlier.job(pinned, PREFIX)  # Both clusters are running.
    web.requests.clear()
    agent.create(pinned, job="02000000")
    assert web.requests == []
    with pytest.raises(SetupFailed):
        agent.create(loose)


def test_a_cluster_with_no_index_leaves_a_running_clusters_writes_alone(start_agent, web, folder):
    index = "-i " + web.publish(make_wheel(folder, "app", requires=["tool"]))
    web.publish(make_wheel(folder, "tool"))
    env = {"pip": [index, "app==1.0"], "env_vars": NO_RETRIES}
    first, second = start_agent(), start_agent()
    first.create({"pip": [index, "tool==1.0"]})
    second.job(env, """import tool; open(tool.__file__, "a").write("VERSION = 'edited'")""")
    web.files.clear()
    with pytest.raises(SetupFailed, match="No matching distribution"):
        first.create(env)
    assert second.job(env, "import tool; print(tool.VERSION)") == "edited"


@INSTALLERS
def test_only_matching_wheels_in_find_links_cause_a_new_install(start_agent, folder, field):
    make_wheel(folder / "wheels", "tool")
    env = {field: from_folder(folder / "wheels", "tool==1.0")}
    before = (agent := start_agent()).job(env, PREFIX)
    agent.stop()
    make_wheel(folder / "wheels", "unrelated")
    make_wheel(folder / "wheels", "tool", "2.0")
    assert (agent := start_agent()).job(env, PREFIX) == before
    make_wheel(folder / "wheels", "tool", build="again")
    assert agent.job(env, "import tool; print(tool.BUILD)") == "again"


@INSTALLERS
def test_a_url_is_installed_once_and_reused_while_its_server_fails(agent, web, folder, field):
    path = "/tool-1.0-py3-none-any.whl"
    web.files[path] = make_wheel(folder, "tool").read_bytes()
    env = {field: [web.http + path]}
    first = agent.job(env, PREFIX)
    assert agent.job(env, PREFIX) == first
    web.files[path] = 503
    assert agent.job(env, PREFIX) == first
