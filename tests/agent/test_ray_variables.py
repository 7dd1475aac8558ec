"""Ray's variables for retries and cache sizes."""

import json

import pytest

from support.agent import SetupFailed
from support.cluster import run
from support.common import make_zip, until
from support.servers import WebServer

DEFAULTS = {"RUNTIME_ENV_RETRY_TIMES": "", "RUNTIME_ENV_RETRY_INTERVAL_MS": "10"}


def test_a_transient_download_failure_is_retried(start_agent, folder):
    make_zip(folder / "a.zip", {"file": "fetched"})
    answers = [503, 503, (folder / "a.zip").read_bytes()]
    with WebServer(folder) as web:
        web.files["/a.zip"] = lambda: answers.pop(0)
        agent = start_agent(DEFAULTS)
        assert agent.shell({"working_dir": f"{web.http}/a.zip"}, "cat file") == "fetched"
    assert "attempt 3 of 3" in agent.all_logs()


def test_a_failed_or_slow_create_is_retried_and_a_bad_spec_is_not(start_agent, journal, folder):
    agent = start_agent({**DEFAULTS, "RUNTIME_ENV_RETRY_TIMES": "2"})
    for plugin, spec, hook, tries in [
        ("first", {"fail": "validate"}, "validate", 1),
        ("second", {"fail": "create"}, "create", 2),
        ("last", {"wait": ["create", f"{folder}/never"]}, "create", 2),
    ]:
        with pytest.raises(SetupFailed):
            agent.create({plugin: spec}, setup_timeout_seconds=1)
        assert len(journal.calls(plugin=plugin, hook=hook)) == tries
    assert agent.envs_in_use() == []


def test_a_failed_setup_is_cached_when_the_cache_ttl_is_set(start_agent, folder):
    agent = start_agent({"BAD_RUNTIME_ENV_CACHE_TTL_SECONDS": "600"})
    env = {"working_dir": f"file://{folder}/late.zip"}
    for _ in range(2):
        with pytest.raises(SetupFailed, match="No such file"):
            agent.create(env)
        make_zip(folder / "late.zip", {"file": ""})
    assert agent.create({**env, "env_vars": {"A": "1"}})


def test_a_cache_size_variable_limits_only_its_own_field(start_agent, folder):
    agent = start_agent({"RAY_RUNTIME_ENV_WORKING_DIR_CACHE_SIZE_GB": "0.0"})
    uri = make_zip(folder / "a.zip", {"file": "content"})
    env = {"working_dir": uri, "py_modules": [uri]}
    agent.create(env)
    resources = agent.folder / "resources"
    assert len(list(resources.glob("*_files/*/file"))) == 2
    agent.delete(env)
    until(lambda: not list(resources.glob("working_dir_files/*")))
    assert len(list(resources.glob("py_modules_files/*/file"))) == 1


def test_the_cache_command_counts_a_fields_own_size_in_the_limit(folder):
    env = {"RAYENV_CACHE_DIR": str(folder), "RAY_RUNTIME_ENV_PIP_CACHE_SIZE_GB": "5"}
    assert json.loads(run("rayenv", "cache", "--json", env=env).stdout)["limit_bytes"] == 15 * 2**30
