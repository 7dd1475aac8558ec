from pathlib import Path

import pytest

from support.guest import Shell, with_manager
from support.images import IMAGE, configure, import_image


@pytest.fixture(autouse=True)
def end_shells(start_agent):
    """Kills the shells before their agents stop, since a stopping agent waits for its workers."""
    yield
    while Shell.started:
        with Shell.started.pop() as process:
            process.kill()


@pytest.fixture(scope="module")
def image_id():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in configure(Path("/run/containers.conf")).items():
            patch.setenv(name, value)
        yield import_image(IMAGE)


@pytest.fixture(params=["systemd", "cgroupfs"])
def manager(request):
    return request.param


@pytest.fixture
def managed_agent(manager, start_agent):
    return start_agent(**with_manager(manager))
