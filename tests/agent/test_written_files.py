"""Env files and node configurations, as people and their tools write them."""

import json

import pytest
import yaml

from support.cluster import run
from support.common import BUILT

ROCKET = "done \N{ROCKET}"


def prepare(folder, content):
    file = folder / "env"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    env = {"RAYENV_CACHE_DIR": f"{folder}/cache"}
    env["RAY_RUNTIME_ENV_PLUGIN_FIRST"] = str(BUILT / "first.so")
    return run("rayenv", "prepare", file, env=env, cwd=folder)


# This spec makes the probe plugin run a setup command that saves its variables to $SAVE_TO.
SAVE = {"run": ["sh", "-c", 'env -0 >"$SAVE_TO"']}
YAML_VARIABLES = f"""\
env_vars:
  <<: [&common {{MODE: fast, NAME: common}}, {{MODE: slow, OTHER: other}}]
  NAME: trial
  ESCAPED: {json.dumps(ROCKET)}
  RATE: 1e-3
  MIXED_CASE: yEs
  TWICE: one
  TWICE: two
  FOLDED: >-
    a
    b
first: {json.dumps(SAVE)}
"""
VARIABLES = {"MODE": "fast", "NAME": "trial", "OTHER": "other", "ESCAPED": ROCKET}
VARIABLES |= {"RATE": "1e-3", "MIXED_CASE": "yEs", "TWICE": "two", "FOLDED": "a b"}
AS_JSON = {"env_vars": VARIABLES, "first": SAVE}
ENV_FILES = {
    "YAML": YAML_VARIABLES,
    "json.dump": json.dumps(AS_JSON),
    "JSON with tabs, in UTF-16": json.dumps(AS_JSON, indent="\t").encode("utf-16"),
}


@pytest.mark.parametrize("form", ENV_FILES)
def test_prepare_reads_a_file_as_ray_job_submit_does(folder, monkeypatch, form):
    assert json.loads(json.dumps(yaml.safe_load(YAML_VARIABLES))) == AS_JSON
    monkeypatch.setenv("SAVE_TO", str(folder / "saved"))
    result = prepare(folder, ENV_FILES[form])
    assert result.returncode == 0, result.stderr
    seen = dict(each.split("=", 1) for each in (folder / "saved").read_text().split("\0")[:-1])
    assert {name: seen.get(name) for name in VARIABLES} == VARIABLES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("pip: []\nenv_vars:\n  DAY: 2024-01-31", "env:2: env_vars: "),
        ("first:\n  day: 2024-01-31", "env:1: first: Object of type date"),
        ("working_dir: ~/project", "Ray expands neither ~ nor variables"),
        ("env_vars:\n\tKEY: hunter2-hunter2", "use plain spaces"),
        ("env_vars: {KEY: hunter2-hunter2}\n---\npip: []", "env:3: a second document"),
        ("env_vars: {KEY: !ENV hunter2-hunter2}", "env:1: not valid YAML: could not determine"),
        ("env_vars: {KEY: !!int hunter2-hunter2}", "env:1: not valid YAML: a value does not fit"),
        ("env_vars: {A: caf\xe9}".encode("cp1252"), "save the file as UTF-8"),
    ],
)
def test_prepare_explains_an_env_file_that_ray_would_refuse(folder, content, message):
    result = prepare(folder, content)
    assert result.returncode == 1 and message in result.stderr
    assert "Traceback" not in result.stderr and "hunter2" not in result.stderr


@pytest.mark.parametrize("home", ["~", "$HOME"])
def test_the_store_goes_into_the_home_folder_that_the_configuration_names(folder, home):
    (folder / "node.yaml").write_text(f"cache_dir: {home}/store\n")
    env = {"RAYENV_CONFIG": str(folder / "node.yaml"), "HOME": str(folder / "me")}
    assert run("rayenv", "cache", env=env).returncode == 0
    assert {path.name for path in folder.iterdir()} == {"node.yaml", "me"}
    assert (folder / "me/store").is_dir()
