import os
from unittest.mock import patch

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=3000)
settings.load_profile("seeded")


@pytest.fixture
def own_registries():
    """Takes back the converters and front ends that a test registers."""
    from yobx.frontend.registry import FRONTENDS
    from yobx.tensorflow import registry as tensorflow_registry
    from yobx.torch import registry as torch_registry

    with patch.dict(FRONTENDS), patch.dict(tensorflow_registry.USER), patch.dict(torch_registry.USER):
        yield
