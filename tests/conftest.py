import os
from contextlib import ExitStack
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
    import yobx._api  # noqa: F401  (It registers the built-in front ends, which must stay.)
    from yobx.frontend.registry import FRONTENDS
    from yobx.stablehlo import registry as stablehlo_registry
    from yobx.tensorflow import registry as tensorflow_registry
    from yobx.tflite import registry as tflite_registry
    from yobx.torch import registry as torch_registry

    with ExitStack() as restoring:
        for registry in (stablehlo_registry, tensorflow_registry, tflite_registry, torch_registry):
            restoring.enter_context(patch.dict(registry.USER))
        restoring.enter_context(patch.dict(FRONTENDS))
        yield


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
