"""`rayenv plugin check`, `rayenv plugins`, schemas, and adding or removing single plugins."""

import json
import shutil

import pytest

from support.agent import SetupFailed
from support.cluster import run
from support.common import BUILT, INSTALLED

BUNDLED = sorted(file.stem for file in INSTALLED.glob("plugins/*.so"))


def check(file, *flags):
    result = run("rayenv", "plugin", "check", file, "--json", *flags)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["passed"] else 1)
    return {c["name"]: c["problem"] for c in report["checks"] if c["result"] == "failed"}


@pytest.mark.parametrize(
    "file",
    [BUILT / "faulty.so", BUILT / "released_abi.so", INSTALLED / "plugins/cgroup.so"],
    ids=lambda file: file.stem,
)
def test_a_correct_plugin_passes_plugin_check(file):
    assert check(file) == {}


@pytest.mark.parametrize(
    ("fault", "name", "problem"),
    [
        ("shutdown", "init and shutdown", "in shutdown: its process died of signal 6"),
        ("diagnose", "init and shutdown", "in diagnose"),
        ("deaf", "cancellation", "hint: sleep with call.wait()"),
        ("crash", "one lifetime", "the plugin's process died of signal 6"),
        ("child", "leaks", "100 child processes"),
        ("temporary", "leaks", "100 temporary files"),
        ("file", "one lifetime", "delete_for_worker left /"),
        ("trusting", "bad specs", 'with {"faulty":true}: in validate'),
        ("strict", "repeated delete", "the second time"),
        ("forgetful", "repeated delete", "after a restart: delete_for_worker left"),
        ("member", "concurrent calls", "hint: keep a worker's state in its facts"),
        ("descriptor", "leaks", "left 100 descriptors"),
        ("thread", "leaks", " threads"),
        ("heap", "leaks", "bytes of heap"),
        ("variable", "leaks", "changed the process's folder, variables or signal handlers"),
    ],
)
def test_plugin_check_finds_each_mistake(fault, name, problem):
    failed = check(BUILT / "faulty.so", "--options", json.dumps({"fault": fault}))
    assert list(failed) == [name]
    assert problem in failed[name] and "hint: " in failed[name]


def test_plugin_check_explains_a_wrong_abi_and_bad_options():
    result = run("rayenv", "plugin", "check", BUILT / "future.so")
    assert "built for plugin ABI 7.3, and this rayenv has ABI 1.3" in result.stdout
    assert result.stdout.startswith("failed   ABI") and "skipped  leaks" in result.stdout
    result = run("rayenv", "plugin", "check", BUILT / "first.so", "--options", "a=1")
    assert (result.returncode, "--options must be a JSON object" in result.stderr) == (1, True)


def test_the_host_checks_a_spec_before_any_hook_runs(agent, journal):
    with pytest.raises(SetupFailed, match="first.count must be a whole number, but is a string"):
        agent.create({"first": {"count": "two"}})
    assert journal.calls() == []


def with_config(folder, text):
    (folder / "node.yaml").write_text(text)
    return run("rayenv", "plugins", env={"RAYENV_CONFIG": str(folder / "node.yaml")})


def test_plugin_options_are_checked_and_listed_without_secrets(folder):
    section = f"plugins:\n  first:\n    load: {BUILT}/first.so\n    options:\n"
    wrong = with_config(folder, section + "      api_key: x\n      level: 11")
    assert (
        "node.yaml:6: plugins.first.options.level is not valid: expected number less"
        in wrong.stderr
    )

    listed = with_config(folder, section + "      api_key: hunter2\n      every_worker: yes").stdout
    row = next(line for line in listed.splitlines() if " first " in line).split()
    assert row == ["10", "first", "2.5", "1.3", "first", "runner", f"{folder}/node.yaml:2", row[-1]]
    assert "option level (default 3): how loud\n" in listed
    assert 'option api_key = "***"' in listed and "option every_worker = true" in listed
    assert "hunter2" not in listed


def install_package(folder, package, name, file):
    """Lays out what pip would unpack from a wheel."""
    info = folder / f"{package}-2.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 2.0\n")
    (info / "entry_points.txt").write_text(f"[rayenv.plugins]\n{name} = {package}\n")
    (folder / package).mkdir()
    (folder / package / "__init__.py").write_text("raise SystemExit('it must not be imported')")
    if file:
        shutil.copy(file, folder / package)


def test_an_installed_plugin_is_off_until_switched_on_by_name(folder):
    install_package(folder, "good", "first", BUILT / "first.so")
    install_package(folder, "empty", "second", None)
    for package in ("one", "two"):
        install_package(folder, package, "last", BUILT / "last.so")

    def plugins(name):
        env = {"PYTHONPATH": str(folder), f"RAY_RUNTIME_ENV_PLUGIN_{name}": "on"}
        return run("rayenv", "plugins", "--json", env=env)

    origins = {p["name"]: p["origin"] for p in json.loads(plugins("FIRST").stdout)["plugins"]}
    assert origins == {"first": "good 2.0", **dict.fromkeys(BUNDLED, "bundled")}
    assert "empty 2.0 has no second.so" in plugins("SECOND").stderr
    assert "both carry the plugin last" in plugins("LAST").stderr
    assert "did you mean 'first'" in plugins("FRIST").stderr


@pytest.mark.parametrize("name", BUNDLED)
def test_the_agent_runs_with_a_bundled_plugin_left_out(start_agent, folder, name):
    root = shutil.copytree(INSTALLED, folder / "root", ignore=shutil.ignore_patterns("include"))
    (root / f"plugins/{name}.so").unlink()
    agent = start_agent(root=root)
    loaded = {plugin.name for plugin in agent.call("ListPlugins").plugins}
    assert loaded & set(BUNDLED) == set(BUNDLED) - {name}
    worker = agent.launch("w", agent.create({"first": {"env": {"A": "ran"}}}), "echo $A")
    assert worker.communicate()[0] == "ran\n"
