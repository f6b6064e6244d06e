"""`tune`, in real child processes. Faults are planted in the child, so that no test depends on real timings."""

import json
import os
import signal
import subprocess
import sys
import time
import tomllib

import attrs
import numpy as np
import pytest
from click.testing import CliRunner

import autoep
from autoep.cli import main
from autoep.host.lookup import find_host
from autoep.plan.plan import state_of
from autoep.request import Request
from autoep.runtime import child
from autoep.selection.settling import fair_share
from autoep.tuning.contenders import Lineup
from autoep.tuning.saving import save_rules
from tests.support.commands import ABORTED
from tests.support.graphs import cnn, encoder, parse, weight

ENDLESS = parse(
    """(float[8] x) => (float[8] y) { y = Loop<body = b (int64 i, bool c, float[8] a) => (bool d, float[8] e)
    { d = Identity(c) e = Sin(a) }>(n, go, x) }""",
    n=np.array(2**60),
    go=np.array(True),
)
MINE = '# My rules.\n[[rule]]\nid = "mine.no-cuda"  # café\ntarget = "cuda"\neffect = "exclude"\n'
PLANTED = """
import os, sys, time; sys.path[:] = sys.argv[2:]
from autoep.runtime import worker
class Planted(worker.Worker):
    def start(self, job, candidate, feeds):
        self.single = candidate.session_options.intra_op_num_threads == 1
        started = super().start(job, candidate, feeds)
        if self.single:
            {fault}
        return started
    def time(self, seconds):
        return super().time(0)._replace(calls=[{single} if self.single else 0.01])
worker.Worker = Planted
worker.serve(int(sys.argv[1]))
"""

pytestmark = pytest.mark.skipif(
    (fair_share(find_host(None), Request()) or 1) < 2, reason="needs two thread counts to try"
)


@pytest.fixture
def tuned(monkeypatch):
    """Tunes with a fault, or a time a call, planted in the trial that has one thread. The others take 10 ms."""

    def run(fault="pass", single=0.001, model=None, **arguments):
        monkeypatch.setattr("autoep.tuning.race._MOST_ROUNDS", 5)
        monkeypatch.setattr(child, "_START", PLANTED.format(fault=fault, single=single))
        plan = autoep.tune(model or cnn(), exclude=["openvino", "coreml"], **arguments)
        return plan, {trial["label"]: trial for trial in plan.to_dict()["trials"]}

    return run


def test_the_winner_is_saved_beside_other_rules_and_followed_for_that_model_alone(tuned, save):
    file = save(MINE, "rules.toml")
    plan, trials = tuned(save=file)
    assert plan.threads == 1
    assert trials["CPU, 1 thread"]["verdict"] == "won"
    assert trials["CPU"]["verdict"] == "slower"
    assert file.read_text("utf-8").startswith(MINE)
    assert tomllib.loads(file.read_text("utf-8"))["rule"][1]["basis"] == "measured"
    assert "Use  CPU   (measured)" in autoep.select(cnn(), rules=file).explain()
    assert autoep.Plan.from_dict(json.loads(json.dumps(plan.to_dict()))).explain() == plan.explain()

    unaffected, here = autoep.select(cnn()).threads, find_host(None)
    assert autoep.select(cnn(), rules=file).threads == 1 != unaffected
    assert autoep.select(cnn(classes=3), rules=file).threads == unaffected
    for change in ({"ort_version": "1.99"}, {"cores": 999}):
        assert autoep.select(cnn(), rules=file, host=attrs.evolve(here, **change)).threads != 1

    count = len(tomllib.loads(file.read_text("utf-8"))["rule"])
    assert tuned(single=0.1, save=file, rules=file)[0].threads == autoep.select(cnn(), rules=file).threads == unaffected
    assert len(tomllib.loads(file.read_text("utf-8"))["rule"]) == count


def test_a_difference_within_the_noise_keeps_the_rules_choice(tuned):
    plan, trials = tuned(single=0.0099)
    assert plan.threads == autoep.select(cnn()).threads
    assert trials["CPU, 1 thread"]["verdict"] == "tied"


@pytest.mark.parametrize(
    ("fault", "verdict", "said"),
    [
        ("os.abort()", "crashed", ABORTED),
        ("time.sleep(60)", "timed out", "did not finish"),
        ("raise RuntimeError('no kernel image')", "failed", "no kernel image"),
        ("started.outputs[0][0][:] = 0", "wrong", "'y'"),
        ("started.outputs[0][0][0, 0] = float('nan')", "wrong", "NaN"),
    ],
)
def test_a_crash_a_hang_or_a_wrong_result_is_a_verdict_however_fast(tuned, fault, verdict, said):
    """https://github.com/docling-project/docling.rs/issues/324, https://github.com/danielgatis/rembg/issues/677 and
    https://github.com/MemPalace/mempalace/issues/2284"""
    plan, trials = tuned(fault, budget=15 if verdict == "timed out" else 60)
    assert trials["CPU, 1 thread"]["verdict"] == verdict
    assert trials["CPU"]["verdict"] == "won"
    assert said in trials["CPU, 1 thread"]["detail"]
    assert verdict in plan.explain()


def test_a_random_model_is_not_failed(tuned):
    text = "(float[512,512] x) => (float[512,512] y) { r = RandomNormalLike(x) y = MatMul(r, w) }"
    trials = tuned("started.outputs[0][0][:] *= -1", model=parse(text, w=weight(512, 512)))[1]
    assert trials["CPU, 1 thread"]["verdict"] == "won"


@pytest.mark.parametrize("goal", ["latency", "startup", "memory", "efficiency"])
def test_the_command_reports_every_figure_for_each_goal(goal, save, monkeypatch):
    monkeypatch.setattr("autoep.tuning.race._MOST_ROUNDS", 2)
    flags = ["--goal", goal, "--shape", "sequence_length=8:128:256", "--provider", "cpu", "--json"]
    done = CliRunner().invoke(main, ["tune", str(save(encoder())), *flags])
    won = next(trial for trial in json.loads(done.stdout)["trials"] if trial["verdict"] == "won")
    assert all(won[key] > 0 for key in ("load_ms", "first_call_ms", "median_ms", "p95_ms", "cost"))
    assert won["error"] < 1e-3
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("model", "arguments", "said"),
    [
        (ENDLESS, {"budget": 2}, "2 s is too short"),
        (parse("(int64[2] to) => (float y) { y = Reshape(k, to) }", k=weight(77)), {}, "supply 'to'"),
        (cnn(), {"budget": 0}, "budget: expected"),
        (cnn(), {"host": "apple-m2"}, "takes no host"),
        (cnn(), {"save": "/no/such/folder/rules.toml"}, "cannot write"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_measured_is_one_error(model, arguments, said):
    with pytest.raises(autoep.AutoEPError, match=said):
        autoep.tune(model, **arguments)


def children_of(pid):
    with open(f"/proc/{pid}/task/{pid}/children") as listed:
        return listed.read().split()


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def wait_for(condition):
    for _ in range(600):
        if found := condition():
            return found
        time.sleep(0.05)
    pytest.fail("it never happened")


@pytest.mark.skipif(not os.path.exists(f"/proc/self/task/{os.getpid()}/children"), reason="finds children in /proc")
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_no_child_outlives_a_script_that_has_no_main_guard(save, ending):
    script = save(f"import autoep\nprint('once', flush=True)\nautoep.tune({str(save(ENDLESS))!r})", "script.py")
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        children = wait_for(lambda: children_of(parent.pid))
        time.sleep(1)
        parent.send_signal(getattr(signal, ending))
        assert parent.stdout.read() == b"once\n"
    wait_for(lambda: not any(map(is_running, children)))


def contenders(model, **arguments):
    return Lineup(state_of(autoep.select(model, **arguments)).basis).contenders()


def labels(model, host, **arguments):
    return [each.label for each in contenders(model, host=host, **arguments)]


def test_what_the_rules_excluded_is_tried_but_not_a_known_crash_or_a_users_ban(save):
    free, mac = cnn("n,3,h,w"), find_host("apple-m2")
    assert labels(free, mac)[:3] == ["CPU", "Core ML (Neural Engine)", "Core ML (GPU)"]
    assert {"Core ML (Neural Engine), MLProgram", "CPU, 4 threads"} <= set(labels(free, mac))
    assert "Core ML (GPU), NeuralNetwork" in set(labels(free, mac, precision="fast")) - set(labels(free, mac))
    assert "Core ML (GPU)" not in labels(free, attrs.evolve(mac, os_version="26.0"))
    assert "CUDA, cuDNN search DEFAULT" in labels(free, "linux-cuda")
    assert all(each.startswith("CPU") for each in labels(free, "linux-cuda", rules=save(MINE, "mine.toml")))
    assert all(each.startswith("CPU") for each in labels(free, "linux-cuda", exclude="cuda"))
    assert {"OpenVINO (NPU)", "OpenVINO (CPU)", "OpenVINO (GPU), fp32"} <= set(
        labels(free, "intel-core-ultra", precision="fast")
    )


@pytest.mark.parametrize("host", ["apple-m2", "linux-tensorrt", "intel-core-ultra", "windows-rtx"])
def test_the_saved_rules_of_any_contender_give_exactly_its_plan(host, tmp_path):
    model, file = cnn("n,3,64,64"), tmp_path / "tuned.toml"
    for contender in contenders(model, host=host):
        save_rules(file, contender.tables)
        assert state_of(autoep.select(model, host=host, rules=file)).chosen == contender.candidate


def test_a_result_binds_to_a_named_provider_and_to_about_the_size_that_was_tuned(tmp_path):
    model, file = cnn("n,3,64,64"), tmp_path / "tuned.toml"
    tuned_for = {"host": "intel-core-ultra", "provider": "openvino-cpu", "shapes": {"n": 2}}
    save_rules(file, contenders(model, **tuned_for)[0].tables)
    changes = [{}, {"shapes": {"n": 4}}, {"shapes": {"n": 64}}, {"provider": None}]
    plans = [autoep.select(model, rules=file, **tuned_for | change) for change in changes]
    assert ["tuned." in str(plan.to_dict()["reasons"]) for plan in plans] == [True, True, False, False]
