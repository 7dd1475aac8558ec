"""py_executable and the profilers, where rayenv does more than Ray's agent."""

import json
import os
import sys

import pytest

from support.agent import SetupFailed
from support.common import from_folder, make_wheel
from support.profilers import make_profilers


@pytest.fixture
def profiled(start_agent, folder):
    return start_agent({"PATH": f"{make_profilers(folder / 'bin')}:{os.environ['PATH']}"})


def test_nsight_wraps_the_chosen_interpreter(profiled, folder):
    make_wheel(folder, "tool")
    options = {"o": "'my report'", "t": f"$(touch {folder}/ran)", "duration": 5}
    env = {"_nsight": options, "pip": from_folder(folder, "tool"), "py_executable": "python -O"}
    seen = profiled.python(env, "import os, tool; print(__debug__, os.environ['PROFILED_WITH'])")
    flags = {"--duration": "5", "-o": f"{profiled.logs}/nsight/my report", "-t": options["t"]}
    assert seen == f"False {json.dumps(flags)}"
    assert not (folder / "ran").exists()
    assert os.listdir(profiled.logs / "nsight") == []


@pytest.mark.parametrize("env", [{"_nsight": {"bad": 1}}, {"_rocprof_sys": {"args": {"bad": 1}}}])
def test_a_profiler_that_fails_or_is_missing_fails_the_setup(start_agent, profiled, env):
    with pytest.raises(SetupFailed, match="(?s)a trial run failed.*unknown option --bad"):
        profiled.create(env)
    with pytest.raises(SetupFailed, match="not on PATH\nhint: install the profiler"):
        start_agent({"PATH": "/nowhere"}).create(env)


def test_a_plain_py_executable_needs_no_shell(agent):
    launch = agent.create_worker("w", {"py_executable": f"'{sys.executable}' -X \"a b\" -X c\\ d"})
    assert launch.argv == [sys.executable, "-X", "a b", "-X", "c d"]


@pytest.mark.parametrize("command", ["own-python", "$BIN/own-python"])
def test_the_file_in_bash_env_runs_once_before_a_py_executable(start_agent, folder, command):
    (folder / "own-python").symlink_to(sys.executable)
    (folder / "rc").write_text(f"export RUNS=x$RUNS BIN={folder} PATH={folder}:$PATH")
    agent = start_agent({"BASH_ENV": f"{folder}/rc", "SHELLOPTS": "braceexpand"})
    assert agent.python({"py_executable": command}, "import os; print(os.environ['RUNS'])") == "x"
