import os

import pytest
from hypothesis import HealthCheck, Phase, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("seeded"), derandomize=False, max_examples=5000)
settings.register_profile("unshrunk", settings.get_profile("seeded"), phases=[Phase.generate])
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _without_the_developers_variables(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "user-cache"))
    monkeypatch.delenv("ORT_INTRA_OP_NUM_THREADS", raising=False)
    for name in [name for name in os.environ if name.startswith("AUTOEP_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def save(tmp_path):
    """Writes a model, text or bytes to a file, and gives its path."""

    def write(content, name="model.onnx"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content.encode() if isinstance(content, str) else content
        path.write_bytes(data if isinstance(data, bytes) else data.SerializeToString())
        return path

    return write
