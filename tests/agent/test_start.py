"""Settings that stop an agent from starting. `rayenv plugins` loads them as the agent does."""

import json

import pytest

from support.cluster import run
from support.common import BUILT, INSTALLED, SAMPLE_PLUGINS

PLUGIN = "RAY_RUNTIME_ENV_PLUGIN_"
LIST = "RAY_RUNTIME_ENV_PLUGINS"
OPTIONS = "plugins:\n  cgroup:\n    options:\n"


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({PLUGIN + "X": str(INSTALLED / "__init__.py")}, "invalid ELF header\nhint: give a .so"),
        (
            {PLUGIN + "X": "/usr/lib/x86_64-linux-gnu/libm.so.6"},
            "does not export rayenv_plugin_entry",
        ),
        ({PLUGIN + "X": str(BUILT / "first.so")}, "is the plugin 'first', not 'x'"),
        ({PLUGIN + "X": "maybe"}, "is not on, off, the path of a .so or a Python class"),
        ({PLUGIN + "X": "my.module.Plugin"}, "my.module.Plugin: ModuleNotFoundError"),
        ({PLUGIN + "X": "samples.Late"}, "samples.Late is the plugin 'late', not 'x'"),
        ({PLUGIN + "SCRIPTED": "samples.Unbuildable"}, "scripted: OSError: no licence"),
        ({LIST: '[{"class": "pathlib.Path"}]'}, "must inherit"),
        ({LIST: json.dumps([{"class": "samples.Late"}] * 2)}, "both serve the field 'late'"),
        ({LIST: '[{"class": "a.B", "priority": 101}]'}, "PLUGINS[0].priority must be a whole"),
        ({LIST: "samples.Late"}, "RAY_RUNTIME_ENV_PLUGINS is not valid JSON"),
        ({"RUNTIME_ENV_RETRY_TIMES": "0"}, 'RETRY_TIMES must be a whole number from 1, but is "0"'),
        ({"RAY_RUNTIME_ENV_PIP_CACHE_SIZE_GB": "5GB"}, "SIZE_GB must be a number of GiB"),
        ({"RAYENV_CONFIG": "/no/node.yaml"}, "RAYENV_CONFIG: cannot read /no/node.yaml"),
        ({"RAYENV_CACHE_DIR": "/proc/cache"}, "set RAYENV_CACHE_DIR"),
        ({"RAY_CGROUP_MANAGER": "docker"}, "RAY_CGROUP_MANAGER cannot be 'docker'"),
        ({"RAY_CGROUP_MOUNT_PATH": "/tmp"}, "no cgroup hierarchy is mounted at or below /tmp"),
        ({"RAY_CGROUP_USE_CPUSET": "2"}, "RAY_CGROUP_USE_CPUSET cannot be '2'"),
    ],
)
def test_a_bad_variable_stops_the_start_and_names_the_cause(env, message):
    result = run("rayenv", "plugins", env={"PYTHONPATH": str(SAMPLE_PLUGINS), **env})
    assert result.returncode == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            OPTIONS + "      managr: auto",
            "node.yaml:4: unknown key 'plugins.cgroup.options.managr'",
        ),
        (
            OPTIONS + "      manager: sytemd",
            "node.yaml:3: cgroup: options.manager cannot be 'sytemd'",
        ),
        (OPTIONS + "      default: {memory: 1Gi}", "unknown key 'memory' in options.default"),
        (
            OPTIONS + "      default: {cgroup: {pids: 9}}\n      ceiling: {pids: 8}",
            "options.default.cgroup.pids asks for 9, and this node's ceiling is 8",
        ),
        (OPTIONS + "      ceiling: {memory: 1Gi}", "cannot enforce memory 1GiB on this node"),
        (
            "\nplugins: {cgrup: {priority: 1}}",
            "node.yaml:2: there is no bundled or installed plugin named 'cgrup'",
        ),
        (f"plugins: {{first: {{load: {BUILT}/first.so, options: {{fail: 1}}}}}}", "fail in init"),
    ],
)
def test_a_bad_plugin_section_stops_the_start_and_names_the_cause(folder, text, message):
    (folder / "node.yaml").write_text(text)
    result = run("rayenv", "plugins", env={"RAYENV_CONFIG": str(folder / "node.yaml")})
    assert result.returncode == 1
    assert message in result.stderr


def test_the_annotated_configuration_gives_the_default_plugins_and_options():
    def listed(**env):
        plugins = json.loads(run("rayenv", "plugins", "--json", env=env).stdout)["plugins"]
        for option in (option for plugin in plugins for option in plugin["options"]):
            del option["is_set"]
        return plugins

    assert listed(RAYENV_CONFIG=str(INSTALLED / "share/rayenv.yaml")) == listed()


def test_the_agent_runs_without_a_home_folder(start_agent):
    agent = start_agent({"HOME": "/proc/home", "RAYENV_CACHE_DIR": ""})
    agent.create_worker("w", {"first": {}})
    assert len(list(agent.folder.glob("rayenv-*/workers/*/*/w.json"))) == 1


def test_logs_go_to_stderr_when_ray_asks(start_agent, capfd):
    agent = start_agent(flags=["--logging-filename=", "--logging-format=%(asctime)s %(message)s"])
    agent.create({"first": {"notify": "look here"}})
    assert "first: look here" in capfd.readouterr().err
    assert not agent.logs.exists()
