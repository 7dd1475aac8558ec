import os
import tempfile
from pathlib import Path

import pytest

from support.agent import Agent
from support.cluster import has_agent
from support.common import until
from support.probe import PROBES, Journal
from support.servers import WebServer


def pytest_sessionstart(session):
    if not (os.environ.get("RAYENV_ISOLATED") or os.environ.get("RAYENV_GUEST")):
        pytest.exit("these tests start Ray and make cgroups: run them through scripts/test", 2)
    # Otherwise a driver hides a message that differs from an earlier message only in its numbers.
    os.environ["RAY_DEDUP_LOGS"] = "0"


@pytest.fixture
def folder():
    """A folder whose path is short enough for sockets."""
    with tempfile.TemporaryDirectory(prefix="t", dir=os.environ["RAY_TMPDIR"]) as name:
        yield Path(name)
        until(lambda: not has_agent(name))  # An agent outlives its node to run delete hooks.


@pytest.fixture
def web(folder):
    with WebServer(folder) as server:
        yield server


@pytest.fixture
def journal(folder):
    return Journal(folder / "journal")


@pytest.fixture
def in_process():
    """Whether the probe plugins run in the host. A test module may override this fixture."""
    return False


@pytest.fixture
def start_agent(folder, journal, in_process):
    """Starts the real agent with no Ray, and with the probe plugins loaded."""
    agents = []

    def start(env=None, **options):
        options.setdefault("folder", folder / str(len(agents)))
        if in_process:
            sections = options.setdefault("config", {}).setdefault("plugins", {})
            for name in PROBES:
                sections.setdefault(name, {})["in_process"] = True
        agents.append(Agent(env={**journal.variables(), **(env or {})}, **options))
        return agents[-1]

    yield start
    for agent in agents:
        agent.stop()


@pytest.fixture
def agent(start_agent):
    return start_agent()
