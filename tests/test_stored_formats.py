"""What users stored with a release must open whole in every later one. Add samples; never edit one."""

import json
from pathlib import Path

import pytest

import autoep
from autoep import ModelHints
from tests.graphs import cnn

STORED = Path(__file__).with_name("stored")


def holds(now, then):
    """Later releases may add keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then


@pytest.mark.parametrize("path", sorted(STORED.glob("plan-*.json")), ids=lambda path: path.name)
def test_a_saved_plan(path):
    data = json.loads(path.read_text())
    assert holds(autoep.Plan.from_dict(data).to_dict(), data)


@pytest.mark.parametrize("path", sorted(STORED.glob("host-*.json")), ids=lambda path: path.name)
def test_a_host_snapshot(path):
    assert holds(autoep.select(ModelHints(), host=path).to_dict()["host"], json.loads(path.read_text()))


def test_a_rule_file():
    def plan(**hints):
        return autoep.select(ModelHints(**hints), host="linux-cuda", rules=STORED / "rules-1.toml")

    assert plan(task="text-embedding").names == ["CPUExecutionProvider"]
    assert plan(architecture="convolutional", size_mb=50)[0][1]["prefer_nhwc"] == "1"


def test_a_tuning_result():
    plan = autoep.select(cnn("n,3,64,64"), host="apple-m2", rules=STORED / "rules-1-tuned.toml")
    assert plan.to_dict()["targets"] == ["coreml.gpu", "cpu"]
