"""Ray Data, Train and Serve give stock Ray's results from workers with automatic preloads.

`scripts/test ml` installs the libraries and downloads the model.
"""

import json
from pathlib import Path

import pytest

from support.cluster import run
from support.common import CHECKOUT, require

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The answers of work.py under Ray's own agent, and under rayenv."""
    require((CHECKOUT / "build/minilm").exists(), "`scripts/test ml` downloads the model")
    answers = []
    for switch in "01":
        answer = tmp_path_factory.mktemp("ml") / "answer"
        variables = {"RAYENV": switch, "PYTHONPATH": str(CHECKOUT / "tests")}
        job = run("python", Path(__file__).with_name("work.py"), answer, env=variables, timeout=420)
        assert job.returncode == 0, job.stderr[-5000:]
        answers.append(json.loads(answer.read_text()))
    return answers


@pytest.mark.parametrize("work", ["data", "train", "serve"])
def test_forked_workers_with_torch_preloaded_give_stocks_results(work, results):
    stock, ours = (each[work] for each in results)
    assert [result for result, _ in ours] == [result for result, _ in stock]
    assert [{was_preloaded for _, was_preloaded in each} for each in (stock, ours)] == [
        {False},
        {True},
    ]
