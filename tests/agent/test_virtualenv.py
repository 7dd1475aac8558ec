"""An install is a complete virtualenv, like the virtualenv that Ray's agent makes."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support.common import (
    INSTALLERS,
    WORKING_DIR,
    from_folder,
    make_node_venv,
    make_wheel,
    make_zip,
    package_files,
    source_project,
    wheel_of,
    write_files,
)
from support.projects import make_sdist, project_files, value_of


@pytest.fixture
def node(start_agent, folder):
    """Starts an agent whose virtualenv and home folder the test may change."""
    prefix, home = folder / "node", folder / "home"
    packages = make_node_venv(prefix)

    def start():
        variables = {"HOME": str(home), "RAYENV_CACHE_DIR": f"{home}/.cache/rayenv"}
        return start_agent(variables, python=prefix / "bin/python")

    return SimpleNamespace(prefix=prefix, packages=packages, home=home, start=start, agent=start())


def add_commands(prefix, commands):
    for name, text in commands.items():
        (prefix / "bin" / name).write_text(text)
        (prefix / "bin" / name).chmod(0o755)


@INSTALLERS
def test_new_packages_and_the_nodes_packages_share_one_folder_tree(node, folder, field):
    """Imitates NVIDIA's wheels: they share a top folder, and torch finds them by relative path."""
    for part in ("blas", "dnn"):
        files = {"vendor/__init__.py": "", f"vendor/{part}/lib.txt": "node", f"vendor/{part}/1": ""}
        write_files(node.packages, package_files(f"vendor_{part}", files))
    files = {"vendor/__init__.py": "", "vendor/dnn/lib.txt": "asked for"}
    wheel = wheel_of(folder, "vendor_dnn", files, "2.0", requires=["vendor_blas"])
    script = """cd "$(python -c 'import vendor; print(*vendor.__path__)')"
        cat dnn/../blas/lib.txt; echo; cat dnn/lib.txt; echo; ls dnn"""
    lines = agent_lines(node.agent, {field: ["--no-index", str(wheel)]}, script)
    assert lines == ["node", "asked for", "lib.txt"]
    assert (node.packages / "vendor/dnn/lib.txt").read_text() == "node"


@pytest.mark.parametrize("action", ["install", "upgrade", "build", "nothing"])
def test_pip_writes_only_to_its_own_copy_of_the_nodes_packages(node, folder, action):
    """pip starts before the node's packages are copied."""
    write_files(node.packages, package_files("vendor", {"vendor/__init__.py": "node"}))
    write = "import glob, sys\nopen(*glob.glob(sys.prefix + '/lib/*/*/vendor/__init__.py'), 'w')\n"
    project = source_project("lib", "", os.devnull)
    project |= {name: write + text for name, text in project.items() if name.endswith("backend.py")}
    line, expected = {
        "install": (wheel_of(folder, "other", {"vendor/__init__.py": "other"}), "other"),
        "upgrade": (wheel_of(folder, "vendor", {"vendor/__init__.py": "new"}, "2.0"), "new"),
        "build": (write_files(folder / "lib", project), ""),
        "nothing": ("vendor", "node"),
    }[action]
    script = "cd $VIRTUAL_ENV; cat lib/*/*/vendor/__init__.py; find lib -type l; ls .. | grep draft"
    assert node.agent.shell({"pip": ["--no-index", str(line)]}, script + " || true") == expected
    assert (node.packages / "vendor/__init__.py").read_text() == "node"


def agent_lines(agent, env, script):
    return agent.shell(env, script).splitlines()


def test_a_namespace_package_spans_the_node_the_install_and_the_working_dir(node, folder):
    write_files(node.packages, package_files("company_a", {"company/a.py": ""}))
    env = {
        "pip": [str(wheel_of(folder, "company_b", {"company/b.py": ""}))],
        "working_dir": make_zip(folder / "a.zip", {"company/c.py": "", "main.py": ""}),
    }
    assert node.agent.job(env, "from company import a, b, c; print('found')") == "found"


def test_the_nodes_files_outside_site_packages_are_copied_and_use_the_install(node, folder):
    python, body = node.prefix / "bin/python", "import tool; print(tool.VERSION)\n"
    quotes = "'" * 3
    beside = '"$(dirname -- "$(realpath -- "$0")")"/python'
    commands = {
        "plain": f"#!{python}3 -E\n{body}",
        "long": f'#!/bin/sh\n{quotes}exec\' "{python}" "$0" "$@"\n\' {quotes}\n{body}',
        "relocatable": f'#!/bin/sh\n{quotes}exec\' {beside} "$0" "$@"\n\' {quotes}\n{body}',
        "wrapper": f"#!/bin/sh\nexec {python} -c '{body}'\n",
    }
    add_commands(node.prefix, commands)
    shutil.copy(shutil.which("echo"), node.prefix / "bin/compiled")
    write_files(node.prefix, {"share/data.txt": "data", "src/own/own.py": ""})
    (node.packages / "own.pth").write_text(f"{node.prefix}/src/own\n")
    with open(node.prefix / "bin/activate", "a") as activate:
        activate.write('export ADDED="$VIRTUAL_ENV/share"\n')
    script = f"""cd /; {"; ".join(commands)}; $VIRTUAL_ENV/bin/compiled ran
        cat $ADDED/data.txt; echo
        python -c 'import own, sys; print(own.__file__.startswith(sys.prefix))'"""
    env = {"pip": [str(make_wheel(folder, "tool"))]}
    assert agent_lines(node.agent, env, script) == ["1.0"] * 4 + ["ran", "data", "True"]


def test_lines_added_to_the_nodes_activate_script_take_effect(node, folder):
    with open(node.prefix / "bin/activate", "a") as activate:
        activate.write('export PATH="/cuda/bin:/mpi/bin:$PATH:/last"\nunset HOME\n')
    env = {"pip": [str(make_wheel(folder, "tool"))]}
    home, prefix, path = agent_lines(
        node.agent, env, r'printf "%s\n" "${HOME-unset}" $VIRTUAL_ENV "$PATH"'
    )
    assert (home, path) == ("unset", f"/cuda/bin:/mpi/bin:{prefix}/bin:{os.environ['PATH']}:/last")


def test_uv_makes_copies_whatever_link_mode_a_variable_asks_for(agent, folder):
    look = "import os, tool; print(os.lstat(tool.__file__).st_nlink, os.path.islink(tool.__file__))"
    for mode in ("copy", "hardlink", "symlink"):
        env = {"uv": [str(make_wheel(folder, "tool"))], "env_vars": {"UV_LINK_MODE": mode}}
        assert agent.job(env, look) == "1 False"


@pytest.mark.parametrize("field", ["pip", "uv", "py_modules"])
def test_each_installed_file_has_one_link_and_a_write_stays_in_its_env(node, web, folder, field):
    write_files(node.packages, package_files("base", {"base.py": "VERSION = '1.0'"}))
    wheels = [make_wheel(folder, "tool"), *(make_wheel(folder, n, requires=["tool"]) for n in "ab")]
    index = {"PIP_INDEX_URL": web.publish(*wheels), "UV_DEFAULT_INDEX": f"{web.http}/simple"}
    ours, theirs = ({field: [wheel.as_uri()], "env_vars": index} for wheel in wheels[1:])
    modules = "import os, tool; modules = [tool]\n"
    modules += "" if field == "py_modules" else "import base; modules.append(base)\n"
    look = modules + "print({(m.VERSION, os.stat(m.__file__).st_nlink) for m in modules})"
    assert node.agent.python(theirs, look) == "{('1.0', 1)}"
    node.agent.python(
        ours, modules + "for m in modules: open(m.__file__, 'w').write('VERSION = 6')"
    )
    assert node.agent.python(ours, look) == "{(6, 1)}"
    assert node.agent.python(theirs, look) == "{('1.0', 1)}"
    assert node.start().python(ours, look) == "{('1.0', 1)}"


@pytest.mark.parametrize(
    "files",
    [
        {"distro_tool-0.23ubuntu1.egg-info/PKG-INFO": "Name: distro-tool\nVersion: 0.23ubuntu1"},
        {
            "odd-1.0.dist-info/METADATA": "Name: odd\nVersion: 1.0",
            "odd-1.0.dist-info/direct_url.json": "",
        },
        {"tool-1.0.dist-info/INSTALLER": "an install that was cut short"},
    ],
    ids=["a distribution's version", "a damaged origin", "no metadata"],
)
def test_an_odd_record_among_the_nodes_packages_does_not_stop_or_mislead_uv(node, folder, files):
    write_files(node.packages, files)
    write_files(folder / "system", {"latin-1.0.egg-info/PKG-INFO": ""})
    (folder / "system/latin-1.0.egg-info/PKG-INFO").write_bytes(b"Name: latin\nAuthor: Jos\xe9")
    (node.packages / "system.pth").write_text(f"{folder}/system\n")
    make_wheel(folder / "wheels", "tool")
    script = f"tool; ls -d $VIRTUAL_ENV/lib/*/site-packages/{min(files)} | wc -l"
    env = {"uv": from_folder(folder / "wheels", "tool")}
    assert agent_lines(node.agent, env, script) == ["1.0", "1"]


def test_uv_reads_only_the_settings_that_apply_under_ray(node, folder):
    for version in ("1.0", "2.0"):
        make_wheel(folder / "wheels", "tool", version)
    override = (
        '[project]\nname = "a"\nversion = "1"\n[tool.uv]\noverride-dependencies = ["tool==1.0"]'
    )
    write_files(node.home, {"pyproject.toml": override, ".config/uv/uv.toml": "offline = true"})
    env = {
        "working_dir": make_zip(folder / "a.zip", {"pyproject.toml": override}),
        "uv": [f"--find-links {folder}/wheels", "tool==2.0"],
    }
    assert node.agent.shell(env, "tool") == "2.0"
    wheel = make_wheel(folder, "other")
    files = {"pyproject.toml": override, f"wheels/{wheel.name}": wheel.read_bytes()}
    env = {
        "working_dir": make_zip(folder / "b.zip", files),
        "uv": [*env["uv"], f"./wheels/{wheel.name}"],
    }
    assert node.agent.shell(env, "tool") == "2.0"


@INSTALLERS
def test_a_build_gets_the_folders_and_variables_that_ray_gives_it(node, folder, field):
    prepare = """import json, os, socket, tempfile
with tempfile.TemporaryDirectory() as name, socket.socket(socket.AF_UNIX) as server:
    server.bind(name + "/a-build-server")
VALUE = json.dumps([os.getcwd(), dict(os.environ)])"""
    make_sdist(folder / "wheels", "lib", prepare=prepare)
    (temp := folder / "tmp").mkdir()
    env = {field: from_folder(folder / "wheels", "lib"), "env_vars": {"TMPDIR": str(temp)}}
    place, variables = json.loads(node.agent.job(env, value_of("lib")))
    assert place.startswith(f"{temp}/") and variables["TMPDIR"] == str(temp)
    assert [name for name in variables if name.startswith(("UV_PY", "UV_CA", "_RAYENV"))] == []
    assert os.listdir(temp) == []


@INSTALLERS
@pytest.mark.parametrize("given", ["in a file", "in the field"])
def test_relative_paths_start_in_the_working_dir(agent, folder, field, given):
    lines = ["--no-index", "-e .", "./wheels/tool-1.0-py3-none-any.whl", "-r more.txt"]
    files = {**project_files("app"), "r.txt": "\n".join(lines), "more.txt": "-f wheels\nmore"}
    for name in ("tool", "more"):
        files[f"wheels/{name}-1.0-py3-none-any.whl"] = make_wheel(folder, name).read_bytes()
    env = {"working_dir": make_zip(folder / "a.zip", files)}
    env[field] = [f"-r {WORKING_DIR}/r.txt"] if given == "in a file" else lines
    assert agent.job(env, "import more, tool;" + value_of("app")) == "ok"


@INSTALLERS
def test_an_egg_info_in_the_working_dir_does_not_count_as_installed(agent, folder, field):
    make_wheel(folder / "wheels", "tool")
    files = {"tool.egg-info/PKG-INFO": "Metadata-Version: 2.1\nName: tool\nVersion: 1.0\n", "a": ""}
    env = {"working_dir": make_zip(folder / "a.zip", files), "env_vars": {"PYTHONPATH": "."}}
    assert agent.shell({**env, field: from_folder(folder / "wheels", "tool==1.0")}, "tool") == "1.0"


@INSTALLERS
def test_nested_requirements_with_markers_extras_indexes_and_git_install(agent, web, folder, field):
    first = make_wheel(folder, "first", requires=['second; extra == "more"'])
    index = web.publish(first, *(make_wheel(folder, "second", v) for v in ("1.0", "2.0")))
    repository = write_files(folder / "repository", project_files("lib", at="sub/"))
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *words], check=True)
    files = {
        "r.txt": f"-i {web.http}/empty\n--extra-index-url {index}\n"
        "-r more/base.txt\n-c more/pins.txt\n"
        f"git+file://{repository}@main#egg=lib&subdirectory=sub\n",
        "more/base.txt": "first[more]>=1 ; python_version >= '3.9'\n  # via app\n",
        "more/pins.txt": "second==1.0\n",
    }
    env = {"working_dir": make_zip(folder / "a.zip", files), field: [f"-r {WORKING_DIR}/r.txt"]}
    assert agent.job(env, "import first, lib, second; print(second.VERSION, lib.VALUE)") == "1.0 ok"


def test_a_new_cluster_sees_an_edit_to_the_nodes_packages_with_no_network(node, web, folder):
    write_files(node.packages, package_files("base", {"base.py": "VERSION = 'as installed'"}))
    write_files(node.packages, package_files("tool", {"tool/__init__.py": ""}, "0.1"))
    write_files(node.packages, package_files("rayenv", {}, "0.1.0"))
    env = {"pip": ["-i " + web.publish(make_wheel(folder, "tool")), "tool==1.0"]}
    script = "tool; python -c 'import base; print(base.VERSION)'; pip_list=$(python -m pip list)"
    script += '; echo "$pip_list" | grep ^tool | xargs'
    assert agent_lines(node.agent, env, script) == ["1.0", "as installed", "tool 1.0"]
    node.agent.stop()
    web.files.clear()
    (node.packages / "base.py").write_text("VERSION = 'edited'")
    (node.packages / "rayenv-0.1.0.dist-info").rename(node.packages / "rayenv-9.0.dist-info")
    shutil.rmtree(node.home / ".cache/rayenv/store/v1/pip/shelf")
    assert agent_lines(node.start(), env, script) == ["1.0", "edited", "tool 1.0"]


def test_a_cluster_keeps_its_install_when_the_nodes_virtualenv_is_written_to(node, folder):
    env = {"pip": [str(make_wheel(folder, "tool"))]}
    node.agent.job(env, "import sys; print(open(sys.prefix + '/data', 'w').write('kept'))")
    (node.packages / "some.cache").write_text("")
    assert node.agent.job(env, "import sys; print(open(sys.prefix + '/data').read())") == "kept"


def test_on_the_systems_python_the_env_is_a_virtualenv_that_sees_its_packages(start_agent, folder):
    system = os.path.realpath(sys.executable)
    env = {"pip": [str(make_wheel(folder, "tool"))]}
    look = "import site, sys; print(sys.base_prefix, sys.base_prefix in site.PREFIXES)"
    agent = start_agent(python=system)
    assert agent.shell(env, "tool") == "1.0"
    assert agent.python(env, look) == f"{sys.base_prefix} True"
