import pytest

from simtake import Robot


@pytest.fixture(scope="module")
def baked(shared):
    return shared / "baked"


@pytest.fixture(scope="module")
def arm(baked):
    return Robot.from_usd(baked / "robots/arm4.usda")


@pytest.fixture(scope="module")
def scara(baked):
    return Robot.from_urdf(baked / "robots/scara.urdf")
