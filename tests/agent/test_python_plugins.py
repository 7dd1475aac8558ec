"""Python plugins written for Ray's agent. Each plugin runs in a bridge process."""

import json
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support.agent import SetupFailed
from support.common import SAMPLE_PLUGINS, make_wheel, make_zip, until

PLUGIN = "RAY_RUNTIME_ENV_PLUGIN_"


@pytest.fixture
def notes(folder):
    (folder / "notes").touch()
    return lambda: (folder / "notes").read_text().splitlines()


@pytest.fixture
def start(start_agent, folder):
    def start(*listed, env=None, **options):
        entries = [{"class": each} if isinstance(each, str) else each for each in listed]
        variables = {"PYTHONPATH": str(SAMPLE_PLUGINS), "SAMPLES_JOURNAL": f"{folder}/notes"}
        variables["RAY_RUNTIME_ENV_PLUGINS"] = json.dumps(entries)
        return start_agent({**variables, **(env or {})}, **options)

    return start


def bridges(agent):
    children = psutil.Process(agent.host_pid).children(recursive=True)
    return [child for child in children if child.name() != "rayenv-runner"]


def plugins(agent):
    return {plugin.name: plugin for plugin in agent.call("ListPlugins").plugins}


def test_no_python_runs_unless_a_plugin_is_configured(start):
    agent = start()
    agent.create({"env_vars": {"A": "1"}})
    assert bridges(agent) == []


def test_python_plugins_run_in_the_same_order_as_under_ray(start):
    env = {PLUGIN + "EARLY_BIRD": "samples:Early"}
    agent = start(
        "samples.Late", "samples.Scripted", {"class": "samples.Assets", "priority": 10}, env=env
    )
    order = [
        "working_dir",
        "Early-Bird",
        "scripted",
        "assets",
        "pip",
        "rocprof_sys",
        "late",
        "cgroup",
    ]
    assert [name for name in plugins(agent) if name in order] == order
    assert len(bridges(agent)) == 4


def test_the_operators_settings_apply_to_a_listed_plugin(start):
    config = {"plugins": {"late": {"priority": 1}}}
    listed = ["samples.Late", "samples.Scripted", "samples.Limits"]
    agent = start(*listed, env={PLUGIN + "SCRIPTED": "off"}, config=config)
    assert next(iter(plugins(agent))) == "late"
    with pytest.raises(SetupFailed, match="scripted, which is switched off"):
        agent.create({"scripted": "pass"})
    # A Python plugin with the name of a bundled plugin replaces the bundled plugin.
    assert agent.shell({"cgroup": "context.env_vars['A'] = 'mine'"}, "echo $A") == "mine"


def test_uris_are_made_once_and_deleted_when_their_cache_is_full(start, notes):
    agent = start("samples.Assets", env={"RAY_RUNTIME_ENV_ASSETS_CACHE_SIZE_GB": "0"})
    envs = [{"assets": {"uris": ["a", "b"]}}, {"plugins": {"assets": {"uris": ["a"]}}}]
    for env in envs:
        agent.create(env)
    assert "assets: fetching a" in (agent.logs / "runtime_env_setup-01000000.log").read_text()
    agent.delete(envs[0])
    until(lambda: "delete b" in notes())
    assert notes() == ["create a", "create b", "delete b"]
    agent.delete(envs[1])
    until(lambda: "delete a" in notes())


def test_setups_overlap_and_each_sees_its_own_working_dir(start, notes, folder):
    agent = start("samples.Assets")
    envs = [
        {
            "assets": {"uris": [name], "await": f"{folder}/go"},
            "working_dir": make_zip(folder / f"{name}.zip", {"name": name}),
        }
        for name in "ab"
    ]
    with ThreadPoolExecutor() as pool:
        seen = pool.map(lambda env: agent.shell(env, "cat $ASSETS/name"), envs)
        until(lambda: len(notes()) == 2)
        (folder / "go").touch()
        assert list(seen) == ["a", "b"]


def test_another_setup_does_not_take_the_working_dir_from_a_thread(start, notes, folder):
    agent = start("samples.Threaded")  # Its name, "image", is also a bundled plugin's field.
    env = {"image": f"{folder}/go", "working_dir": make_zip(folder / "a.zip", {"name": "a"})}
    with ThreadPoolExecutor() as pool:
        seen = pool.submit(agent.shell, env, "cat $SEEN/name")
        until(notes)
        agent.create({"image": "/"})
        (folder / "go").touch()
        assert seen.result() == "a"
    assert agent.shell({"image": "/", "env_vars": {"A": "1"}}, "echo $SEEN") == "no folder"


def test_a_field_that_a_plugin_adds_is_checked_and_gets_its_hooks(start):
    agent = start("samples.Scripted")
    adds = "env['last'] = {'worker_env': {'B': 'added'}}"
    assert agent.shell({"scripted": adds}, "echo $B") == "added"
    for text, message in [
        ("env['cgroup'] = {'memory': []}", "cgroup.memory must be a size"),
        ("env['a_later_field'] = 'x'", "scripted changed the runtime_env: no plugin on this node"),
    ]:
        with pytest.raises(SetupFailed, match=message):
            agent.create({"scripted": text})


def test_a_plugins_changes_to_os_environ_reach_pip_but_not_the_worker(start, folder):
    make_wheel(folder, "tool")
    text = f"os.environ.update(PIP_NO_INDEX='1', PIP_FIND_LINKS='{folder}')"
    env = {"scripted": text, "pip": ["tool"]}
    agent = start("samples.Scripted")
    assert agent.shell(env, f'[ "$PIP_FIND_LINKS" != {folder} ] && tool') == "1.0"


def test_a_timeout_cancels_a_waiting_plugin_and_keeps_its_process(start, notes, folder):
    agent = start("samples.Assets")
    before = bridges(agent)
    with pytest.raises(SetupFailed, match="timed out after 1 s, in the plugin assets"):
        agent.create(
            {"assets": {"uris": ["a"], "await": f"{folder}/never"}}, setup_timeout_seconds=1
        )
    until(lambda: "cancelled a" in notes())
    assert agent.shell({"assets": {"uris": ["a"]}}, "echo $ASSETS") == "no folder"
    assert bridges(agent) == before


def test_a_plugin_that_raises_crashes_or_blocks_harms_only_its_own_envs(start, folder):
    agent = start("samples.Scripted", "samples.Late")
    works = "context.env_vars['A'] = 'works'"
    for text, message in [
        ("raise KeyError('hunter2-secret')", r"scripted: KeyError: '\$\{TOKEN\}'\n  at .*samples"),
        ("raise SystemExit(3)", "scripted: SystemExit: 3"),
        ("context.env_vars['A'] = 1", r"env_vars\['A'\] must be a string"),
        ("os.abort()", "scripted: create failed: the plugin's process died of signal 6"),
    ]:
        with pytest.raises(SetupFailed, match=message):
            agent.create({"scripted": text, "env_vars": {"TOKEN": "hunter2-secret"}})
    assert agent.shell({"scripted": works}, "echo $A") == "works"

    with ThreadPoolExecutor() as pool:
        env = {"scripted": f"os.mkdir('{folder}/began'); time.sleep(600)"}
        blocked = pool.submit(agent.create, env, setup_timeout_seconds=2)
        until((folder / "began").exists)
        assert agent.shell({"late": works}, "echo $A") == "works"
        assert "timed out" in str(blocked.exception())
    until(lambda: "was killed because create went on" in agent.all_logs())
    assert agent.shell({"scripted": works + "  # again"}, "echo $A") == "works"
    processes = bridges(agent)
    agent.stop()
    assert psutil.wait_procs(processes, timeout=30)[1] == []
