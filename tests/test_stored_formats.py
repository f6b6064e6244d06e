"""What users stored with a release must open whole in every later one. Add samples; never edit one."""

import json
from pathlib import Path

import autoep
from autoep import ModelHints

STORED = Path(__file__).with_name("stored")


def holds(now, then):
    """Later releases may add keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then


def test_a_saved_plan():
    data = json.loads((STORED / "plan-1.json").read_text())
    assert holds(autoep.Plan.from_dict(data).to_dict(), data)


def test_a_host_snapshot():
    path = STORED / "host-1.json"
    assert holds(autoep.select(ModelHints(), host=path).to_dict()["host"], json.loads(path.read_text()))


def test_a_rule_file():
    def plan(**hints):
        return autoep.select(ModelHints(**hints), host="linux-cuda", rules=STORED / "rules-1.toml")

    assert plan(task="text-embedding").names == ["CPUExecutionProvider"]
    assert plan(architecture="convolutional", size_mb=50)[0][1]["prefer_nhwc"] == "1"
