import pytest
import ray._private.worker

from support.common import until


@pytest.fixture
def driver_output(monkeypatch):
    """Waits until this process, as a driver, has printed a text, and returns all that it has.

    capfd will not do: Ray's printing thread dies for good if it writes as that closes its file.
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
