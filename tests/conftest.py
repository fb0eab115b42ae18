import pytest
import torch
from hypothesis import HealthCheck, settings

from targets import TARGETS, Target

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=TARGETS, scope="session")
def target(request):
    """Each place where the ops run: the portable path, the simulator, and the GPU if there is one."""
    return Target(request.param)


@pytest.fixture(params=[name for name in TARGETS if name != "cpu"], scope="session")
def kernel_target(request):
    """The targets that run compiled kernels."""
    return Target(request.param)


@pytest.fixture(scope="session")
def gpu():
    return Target("gpu")
