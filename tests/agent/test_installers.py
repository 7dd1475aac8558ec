"""Real uv, conda and micromamba. tests/differential covers behaviour shared with Ray's agent."""

import os
import shutil

import pytest

from support.agent import SetupFailed
from support.common import (
    WORKING_DIR,
    from_folder,
    make_node_venv,
    make_wheel,
    make_zip,
    package_files,
    require,
    write_files,
)
from support.conda import make_channel, make_ray_wheel


def test_uv_installs_only_what_the_node_lacks(start_agent, folder):
    packages = make_node_venv(folder / "node")
    for name in ("base", "replaced"):
        write_files(packages, package_files(name, {}))
    make_wheel(folder, "tool", requires=["base"])  # Only the node has "base".
    make_wheel(folder, "replaced", "99.0")
    env = {"uv": {"packages": from_folder(folder, "tool", "replaced==99.0"), "uv_check": True}}
    script = "tool; cd $VIRTUAL_ENV/lib/*/site-packages; echo *.dist-info"
    assert start_agent(python=folder / "node/bin/python").shell(env, script).split() == [
        "1.0",
        "base-1.0.dist-info",
        "replaced-99.0.dist-info",
        "tool-1.0.dist-info",
    ]


def test_uv_installs_again_when_an_expanded_variable_changes(agent, folder):
    for version in ("1.0", "2.0"):
        make_wheel(folder, "tool", version)
        field = {"packages": ["tool==$V"], "uv_pip_install_options": ["--no-index", "-f", "${AT}"]}
        env = {"uv": field, "env_vars": {"V": version, "AT": str(folder)}}
        assert agent.shell(env, "tool") == version


def test_uv_failures_quote_uvs_output(agent, folder):
    make_wheel(folder, "ray", "0.1")
    make_wheel(folder, "needy", requires=["absent"])
    unchecked = {"packages": from_folder(folder, "needy"), "uv_pip_install_options": ["--no-deps"]}
    for field, message in [
        (from_folder(folder, "ray==0.1"), "install Ray 0.1, but the node runs"),
        ({**unchecked, "uv_check": True}, "(?s)`uv pip check` failed.*`needy` requires `absent`"),
        ({"packages": ["a"], "uv_version": "==0.0.0"}, "(?s)`pip install` failed.*uv==0.0.0"),
    ]:
        with pytest.raises(SetupFailed, match=message):
            agent.create({"uv": field, "env_vars": {"PIP_NO_INDEX": "1"}})
    assert agent.stored("uv") == []


@pytest.fixture(scope="module")
def channel(tmp_path_factory):
    return make_channel(tmp_path_factory.mktemp("conda"))


def test_a_conda_env_follows_the_jobs_requirements_and_is_shared(start_agent, channel, folder):
    make_ray_wheel(folder)
    (make_node_venv(folder / "node") / "noisy.pth").write_text("import sys; print('Hello')")
    variables = {**channel, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}
    agent = start_agent(variables, python=folder / "node/bin/python")
    look = "import ray, sys, tool; print(tool.VERSION, sys.prefix)"
    for version in ("1.0", "2.0"):
        make_wheel(folder, "tool", version)
        env = {
            "conda": {"name": "mine", "dependencies": [{"pip": [f"-r {WORKING_DIR}/r.txt"]}]},
            "working_dir": make_zip(folder / f"{version}.zip", {"r.txt": f"tool=={version}\n"}),
        }
        seen = agent.python(env, look)
        assert seen.startswith(f"{version} {agent.cache}")
    assert agent.python({**env, "env_vars": {"A": "1"}}, look) == seen


def test_micromamba_is_used_where_there_is_no_conda(start_agent, channel):
    require(shutil.which("micromamba"), "micromamba is not installed")
    root = os.path.dirname(channel["CONDARC"])
    agent = start_agent({"CONDARC": channel["CONDARC"], "MAMBA_ROOT_PREFIX": root, "CONDA_EXE": ""})
    look = "import greeter, os, ray; print(greeter.VERSION, os.environ['GREETED'])"
    made = {"conda": {"dependencies": ["greeter=1.0"]}, "_inject_current_ray": True}
    assert agent.python({**made, "env_vars": {"WHO": "me"}}, look) == "1.0 1.0 me"
    assert agent.python({"conda": "named"}, look) == "2.0 2.0"
    with pytest.raises(SetupFailed, match="cannot activate 'unnamed'"):
        agent.create({"conda": "unnamed"})


def test_conda_is_found_though_the_file_in_bash_env_prints(start_agent, channel, folder):
    (folder / "rc").write_text("echo Welcome")
    agent = start_agent({**channel, "BASH_ENV": f"{folder}/rc"})
    output = agent.python({"conda": "named"}, "import greeter; print(greeter.VERSION)")
    assert set(output.split()) == {"Welcome", "2.0"}


def test_conda_failures_name_the_cause_and_leave_nothing(start_agent, channel, folder):
    agent = start_agent(channel)
    for field, message in [
        (f"a b; touch {folder}/ran", "(?s)cannot activate 'a b; touch.*this node has .*/named"),
        ({"dependencies": ["no-such-package"]}, "(?s)`conda env create` failed.*no-such-package"),
    ]:
        with pytest.raises(SetupFailed, match=message):
            agent.create({"conda": field})
    assert not (folder / "ran").exists()
    assert agent.stored("conda") == []
    with pytest.raises(SetupFailed, match="RAY_CONDA_HOME has no bin/conda"):
        start_agent({"RAY_CONDA_HOME": str(folder)}).create({"conda": "named"})


def test_a_pinned_conda_env_outlasts_the_node_but_a_jobs_writes_do_not(start_agent, channel):
    env = {"conda": {"dependencies": ["greeter==1.0"]}, "_inject_current_ray": True}
    look = "import greeter; print(greeter.VERSION, greeter.__file__)"
    first = start_agent(channel)
    seen = first.job(env, look)
    first.stop()
    later = start_agent(channel)
    assert later.job(env, look) == seen
    later.job(env, "import greeter; open(greeter.__file__, 'r+').write(\"VERSION = '6.6'\")")
    beside = start_agent(channel)
    assert beside.job(env, look).startswith("1.0 ")
    assert later.job(env, look).startswith("6.6 ")
    later.stop()
    assert start_agent(channel).job(env, look).startswith("1.0 ")
