import pytest

from support.guest import Shell, with_manager


@pytest.fixture(autouse=True)
def end_shells(start_agent):
    """Before their agents stop, which would wait for them."""
    yield
    while Shell.started:
        with Shell.started.pop() as process:
            process.kill()


@pytest.fixture(params=["systemd", "cgroupfs"])
def manager(request):
    return request.param


@pytest.fixture
def managed_agent(manager, start_agent):
    return start_agent(**with_manager(manager))
