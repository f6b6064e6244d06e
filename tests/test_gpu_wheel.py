"""Against the real onnxruntime-gpu wheel on a machine with no GPU. `.ci/run` makes that environment."""

import shutil

import onnxruntime
import pytest

import autoep
from tests.graphs import cnn
from tests.test_providers import FULL_TENSORRT

pytestmark = pytest.mark.skipif(
    "TensorrtExecutionProvider" not in onnxruntime.get_available_providers() or bool(shutil.which("nvidia-smi")),
    reason="needs onnxruntime-gpu on a machine with no GPU",
)


def test_a_provider_that_is_listed_but_unusable_is_not_chosen():
    plan = autoep.select(cnn())
    assert plan.names == ["CPUExecutionProvider"]
    assert "No NVIDIA driver" in plan.explain()
    with pytest.raises(autoep.AutoEPError, match="No NVIDIA driver"):
        autoep.select(cnn(), provider="cuda")


def test_tensorrt_parses_every_option_that_we_emit():
    """ORT parses the options first, and only then fails to load the library."""
    name, options = FULL_TENSORRT.to_ort()
    with pytest.raises(Exception, match=r"Failed to add provider"):
        onnxruntime.SessionOptions().add_provider(name, options)
    with pytest.raises(Exception, match="trt_fp16_enable"):
        onnxruntime.SessionOptions().add_provider(name, options | {"trt_fp16_enable": "1"})
