"""`autoep.tune`: the measured plan."""

import math
import time
from typing import Any

import attrs
import numpy as np

from autoep import api
from autoep.errors import InputError, SessionError, UsageError
from autoep.facts.model import ModelHints
from autoep.facts.shapes import shape_text
from autoep.files import StrPath
from autoep.model.source import ModelArgument
from autoep.plan.plan import Plan
from autoep.plan.record import Decision
from autoep.plan.trials import Trial, cost_text
from autoep.providers.registry import CPU
from autoep.runtime.child import TimedOut
from autoep.runtime.ort import import_ort
from autoep.runtime.sessions import runnable, with_cache_default
from autoep.samples import compare, is_random, make_calls, tolerance_for
from autoep.samples.calls import Calls
from autoep.samples.comparison import Difference
from autoep.samples.given import GivenArgument
from autoep.text import listing, printable, quoted
from autoep.tuning.contenders import Contender, Field, Table
from autoep.tuning.race import Progress, Race, Runner
from autoep.tuning.saving import check_savable, save_rules

BUDGET = 60.0
_UNMEASURED = ("timed out", "not tried")
_WINDING_UP = 0.97  # of the budget; the rest is for ending the children and deciding again


def tune(
    model: ModelArgument,
    *,
    inputs: GivenArgument | None = None,
    budget: float = BUDGET,
    save: StrPath | None = None,
    **select_arguments: Any,
) -> Plan:
    """Try the candidates on this machine, each in a child process, and return the plan that did best at `goal`.

    A result that differs from the CPU's disqualifies. A difference within the noise keeps the rules' choice.
    `plan.explain()` shows every trial, and `plan.to_dict()["trials"]` has their figures.

    Args:
        model: A path (`.onnx` or `.ort`), bytes or an `onnx.ModelProto`.
        inputs: A mapping of name to array, a list of them, or an `.npz` file. Those left out are made.
        budget: The seconds that it may take in all.
        save: A rule file to add the winner to, for `select(rules=...)`.
        select_arguments: As for `select`, but for `host`. `cache_dir` defaults to the user's cache folder.
    """
    return measure(model, inputs, budget, save, select_arguments, progress=lambda _: None)


def measure(
    model: ModelArgument,
    inputs: GivenArgument | None,
    budget: float,
    save: StrPath | None,
    select_arguments: dict[str, Any],
    progress: Progress,
) -> Plan:
    if isinstance(budget, bool) or not isinstance(budget, int | float) or not 0 < budget <= 86_400:
        raise UsageError(f"budget: expected seconds, above 0 and at most a day; got {quoted(budget)}.")
    deadline, source = time.monotonic() + budget * _WINDING_UP, runnable(model)
    if select_arguments.get("host") is not None:
        raise UsageError("tune measures this machine, so it takes no host. Run it on that one.")
    if save is not None:
        check_savable(save)
    decision = api.select(model, **with_cache_default(select_arguments))._parts()[0]
    import_ort()
    calls, field = make_calls(model, decision.workload.shapes, inputs), Field(decision)
    contenders = field.contenders()
    reference = next(index for index, each in enumerate(contenders) if each.candidate.targets[0] == CPU.kind)
    checker = _Checker(decision, calls.made)
    race = Race(source, calls.feeds, decision.workload.goal, deadline, decision.host.memory_gb, checker, progress)
    try:
        runners, winner = race.run(contenders, reference)
    except TimedOut:
        raise SessionError(
            f"a budget of {budget:g} s is too short to run the model once on the CPU. Raise it."
        ) from None
    except SessionError as error:
        raise InputError(
            f"the model does not run on the CPU, which is the reference. {error} {_advice(calls)}"
        ) from None
    trials = tuple(each.trial() for each in runners)
    if winner is None:
        raise SessionError("no trial finished. " + " ".join(f"{each.label}: {each.detail}" for each in trials))
    tables = _result(winner, runners, _reason(winner.trial(), trials, decision))
    measured = field.decide(tables, reserve=winner.contender.reserve)
    chosen, untried = measured.candidates[0], runners[0].verdict == "not tried" and not runners[0].starts
    if untried or chosen.targets[0] != winner.contender.candidate.targets[0]:
        raise SessionError(f"a budget of {budget:g} s is too short to try what the rules prefer. Raise it.")
    if save is not None:
        save_rules(save, tables)
    if short := [
        each.contender.label for each in runners if each.verdict in _UNMEASURED and not each.contender.reserve
    ]:
        note = f"Not measured within the budget: {'; '.join(short)}. A larger one may change the result."
        chosen = attrs.evolve(chosen, notes=(*chosen.notes, note))
    return Plan._of(measured._replace(candidates=(chosen, *measured.candidates[1:]), trials=trials))


def _result(winner: Runner, runners: list[Runner], reason: str) -> list[Table]:
    """The winner's rules. When that is the CPU, they lower only the targets that were really tried."""
    own, *against = (_with_reason(table, reason) for table in winner.contender.tables)
    if (level := winner.starts[0].level) != winner.contender.candidate.session_options.graph_optimization_level:
        own["session"] = {**own.get("session", {}), "graph_optimization_level": level}
    tried = {each.contender.candidate.targets[0] for each in runners if each.verdict != "not tried"}
    lowered = (table | {"target": [name for name in table["target"] if name in tried]} for table in against)
    return [own, *(table for table in lowered if table["target"])]


@attrs.define
class _Checker:
    """Compares outputs with the first that it is shown, which are the CPU's."""

    decision: Decision
    made: tuple[str, ...]
    _reference: list[list[Any]] | None = None

    def __call__(self, contender: Contender, outputs: list[list[Any]]) -> Difference:
        hints: ModelHints = self.decision.model.hints()
        if self._reference is None:
            self._reference = outputs
            if self.made and any(map(_is_useless, outputs[0])):
                raise SessionError("An output holds no finite value.")
        lowered = bool(contender.candidate.lowerings)
        tolerance = tolerance_for(self.decision.workload.precision, lowered, hints.precision)
        names = [each.name for each in hints.outputs or ()]
        found = [
            compare(expected, actual, tolerance, names=names, loose=is_random(hints))
            for expected, actual in zip(self._reference, outputs, strict=True)
        ]
        worst = max(found, key=lambda each: (each.wrong is not None, each.error))
        return worst if math.isfinite(worst.error) else worst._replace(error=1.0)  # JSON has no infinity


def _is_useless(output: object) -> bool:
    return (
        isinstance(output, np.ndarray)
        and output.dtype.kind == "f"
        and output.size > 0
        and not np.isfinite(output).any()
    )


def _advice(calls: Calls) -> str:
    made, first = calls.made, next(iter(calls.feeds[0]), "")
    given = [name for name in calls.feeds[0] if name not in made]
    shapes = dict.fromkeys(
        shape_text(np.shape(feed[first])) for feed in calls.feeds if isinstance(feed.get(first), np.ndarray)
    )
    advice = [f"Check what you gave for {listing(given, 4)}."] if given else []
    if len(shapes) > 1:
        advice.append(f"It was called with {printable(first)} at {listing(shapes)}; check that it takes those sizes.")
    if made:
        others = f" (or else {listing(made[1:], 4)})" if made[1:] else ""
        advice.append(f"If the made inputs are to blame, supply {quoted(made[0])}{others} in inputs, or with --inputs.")
    return " ".join(advice) or "Check the model."


def _reason(won: Trial, trials: tuple[Trial, ...], decision: Decision) -> str:
    goal = decision.workload.goal
    rival = min((each for each in trials if each.cost and each != won), key=lambda each: each.cost or 0, default=None)
    rival = trials[0] if trials[0].cost and trials[0] != won else rival
    own = f"{won.label} took {cost_text(won.cost, goal)}" if won.cost else f"{won.label} ran"
    against = f", against {cost_text(rival.cost, goal)} for {rival.label}" if rival and rival.cost else ""
    return f"Measured: {own}{against}."


def _with_reason(table: dict[str, Any], reason: str) -> dict[str, Any]:
    first = {key: table[key] for key in ("id", "target", "effect")}
    return first | {"reason": reason} | table
