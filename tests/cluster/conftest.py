import contextlib
import json

import pytest
import ray._private.worker

import rayenv
from support.cluster import SMALL, logs_of
from support.common import is_alive, until
from support.warm import named


@pytest.fixture
def driver_output(monkeypatch):
    """A function that waits until Ray has printed a text in this driver, and returns all output.

    capfd is unsuitable: Ray's printing thread dies if it writes while capfd closes its file.
    """
    lines = []
    print_batch = ray._private.worker.print_to_stdstream

    def note(batch, *args, **kwargs):
        print_batch(batch, *args, **kwargs)
        lines.extend(batch["lines"])

    def wait_for(text):
        until(lambda: text in "".join(lines))
        return "".join(lines)

    monkeypatch.setattr(ray._private.worker, "print_to_stdstream", note)
    return wait_for


@pytest.fixture
def warm_node(folder, monkeypatch):
    """Starts a node with these warm_start settings, and yields the path of its agent's log."""

    @contextlib.contextmanager
    def running(variables=None, init=None, **settings):
        (folder / "node.yaml").write_text(json.dumps({"warm_start": settings}))
        monkeypatch.setenv("RAYENV_CONFIG", str(folder / "node.yaml"))
        for name, value in (variables or {}).items():
            monkeypatch.setenv(name, value)
        rayenv.enable()
        try:
            yield (
                logs_of(ray.init(address="local", **SMALL, **(init or {})))
                / "runtime_env_agent.log"
            )
        finally:
            left = named("rayenv-template") | named("rayenv-spare") | named("rayenv-launch")
            ray.shutdown()
        until(lambda: not any(map(is_alive, left)))

    return running
