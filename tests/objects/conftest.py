import pytest

import kernpkg as kp


@pytest.fixture
def each_device(device):
    """Runs a test with each kind of device in turn as the default."""
    with kp.ScopedDevice(device):
        yield
