import pytest
import ray._private.worker

from support.common import until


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
