"""`autoep.tune`: the measured plan."""

import math
import os
import time
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from autoep import api
from autoep._support.files import StrPath
from autoep._support.text import listing, printable, quoted
from autoep.cache.attach import attach_caches, with_folders, without_caches, without_folders
from autoep.cache.digests import digest_weights
from autoep.cache.keys import KeyParts
from autoep.errors import InputError, MissingFileError, SessionError, UsageError
from autoep.facts.model import ModelHints
from autoep.facts.shapes import shape_text
from autoep.facts.trials import Trial
from autoep.facts.workload import Goal, PrecisionLevel
from autoep.graph.source import ModelArgument, ModelSource, open_model
from autoep.plan.plan import Plan, make_plan
from autoep.plan.state import PlanState
from autoep.providers.targets import CPU
from autoep.report.trials import cost_text
from autoep.rulebook.situation import as_requested
from autoep.runtime.cache_roots import read_with_default_cache
from autoep.runtime.child import TimedOut
from autoep.runtime.opening import Job
from autoep.runtime.ort import import_ort
from autoep.runtime.sessions import runnable
from autoep.samples import compare, is_random, make_calls, tolerance_for
from autoep.samples.calls import Calls
from autoep.samples.comparison import OutputDifference
from autoep.samples.given import GivenArgument
from autoep.selection.decide import decide
from autoep.selection.decision import Decision
from autoep.selection.problem import Problem
from autoep.tuning.binding import Table, on_device
from autoep.tuning.contenders import Contender, Lineup
from autoep.tuning.race import Progress, Race, Runner
from autoep.tuning.saving import check_savable, save_rules

BUDGET = 60.0
_UNMEASURED = ("timed out", "not tried")
_BUDGET_FOR_TRIALS = 0.97  # the rest is for ending the children and deciding again


def tune(
    model: ModelArgument,
    *,
    inputs: GivenArgument | None = None,
    budget: float = BUDGET,
    save: StrPath | None = None,
    custom_ops: StrPath | Sequence[StrPath] = (),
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
        custom_ops: The library, or libraries, of the model's custom operators.
        select_arguments: As for `select`, but for `host`. `cache_dir` defaults to the user's cache folder.
    """
    return measure(model, inputs, budget, save, select_arguments, progress=lambda _: None, custom_ops=custom_ops)


def measure(
    model: ModelArgument,
    inputs: GivenArgument | None,
    budget: float,
    save: StrPath | None,
    select_arguments: dict[str, Any],
    progress: Progress,
    custom_ops: StrPath | Sequence[StrPath] = (),
) -> Plan:
    if isinstance(budget, bool) or not isinstance(budget, int | float) or not 0 < budget <= 86_400:
        raise UsageError(f"budget: expected seconds, above 0 and at most a day; got {quoted(budget)}.")
    deadline, for_ort = time.monotonic() + budget * _BUDGET_FOR_TRIALS, runnable(model)
    if select_arguments.get("host") is not None:
        raise UsageError("tune measures this machine, so it takes no host. Run it on that one.")
    arguments = read_with_default_cache(select_arguments)
    source = open_model(for_ort)
    problem = arguments.problem(api.analyse(source))
    lineup = Lineup(problem)
    job = Job(for_ort, problem.host, custom_ops=_libraries(custom_ops))
    job, contenders = _with_caches(job, lineup.contenders(), problem, source)
    if save is not None:
        check_savable(save, contenders[0].tables)
    import_ort()

    hints, request = as_requested(problem.model, problem.request).to_hints(), problem.request
    calls = make_calls(source, request.shapes, inputs)
    race = Race(job, calls.feeds, request.goal, deadline, _Checker(hints, request.precision, calls.made), progress)
    runners, winner = _run(race, contenders, budget, calls)
    trials = tuple(runner.trial() for runner in runners)
    if job.weights:
        job.weights.check_unchanged()  # or a provider would be blamed for the other model's answers
    if winner is None:
        raise SessionError("no trial finished. " + " ".join(f"{trial.label}: {trial.detail}" for trial in trials))

    tables = _result(winner, runners, _reason(winner.trial(), trials, request.goal))
    measured = lineup.problem_with(tables, reserve=winner.contender.reserve)
    decision, untried = decide(measured), runners[0].verdict == "not tried" and not runners[0].starts
    if untried or decision.chosen.head != winner.contender.candidate.head:
        raise SessionError(_why_unsettled(runners, decision, budget))
    if save is not None:
        save_rules(save, tables)
    decision = attach_caches(_noting_unmeasured(decision, runners), measured, source)
    return make_plan(PlanState(decision, measured, trials=trials))


def _libraries(custom_ops: object) -> tuple[str, ...]:
    found = []
    for path in custom_ops if isinstance(custom_ops, list | tuple) else [custom_ops]:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"custom_ops: expected the path of a library, or a list of them; got {quoted(path)}.")
        if not os.path.isfile(path):
            raise MissingFileError(
                f"custom_ops: there is no library at {printable(os.fsdecode(path))}. Check the path."
            )
        found.append(os.path.abspath(os.fsdecode(path)))
    return tuple(found)


def _why_unsettled(runners: list[Runner], decision: Decision, budget: float) -> str:
    heads = (runners[0].contender.candidate.head, decision.chosen.head)
    for runner in runners:
        if runner.could_not_start and runner.contender.candidate.head in heads:
            return (
                f"{runner.contender.label}, which the rules prefer, could not be started, so nothing is settled or "
                f"saved. {runner.detail} Run `autoep doctor`."
            )
    return f"a budget of {budget:g} s is too short to try what the rules prefer. Raise it."


def _with_caches(
    job: Job, contenders: list[Contender], problem: Problem, source: ModelSource
) -> tuple[Job, list[Contender]]:
    root = problem.request.cache_dir
    contenders = [contender._replace(candidate=without_folders(contender.candidate)) for contender in contenders]
    is_cacheable = problem.model.is_cacheable and not job.custom_ops  # no key covers their code
    if root is None or not is_cacheable or not any(one.candidate.wants_cache for one in contenders):
        return job, [contender._replace(candidate=without_caches(contender.candidate)) for contender in contenders]
    weights = digest_weights(source, root)
    parts = KeyParts(root, weights.sha256, problem.host)
    keyed = [contender._replace(candidate=with_folders(contender.candidate, parts)) for contender in contenders]
    return job._replace(weights=weights), keyed


def _run(race: Race, contenders: list[Contender], budget: float, calls: Calls) -> tuple[list[Runner], Runner | None]:
    reference = next(index for index, contender in enumerate(contenders) if contender.candidate.head == CPU.kind)
    try:
        return race.run(contenders, reference)
    except TimedOut:
        raise SessionError(
            f"a budget of {budget:g} s is too short to run the model once on the CPU. Raise it."
        ) from None
    except SessionError as error:
        raise InputError(
            f"the model does not run on the CPU, which is the reference. {error} {_advice(calls)}"
        ) from None


def _noting_unmeasured(decision: Decision, runners: list[Runner]) -> Decision:
    unmeasured = [runner for runner in runners if runner.verdict in _UNMEASURED and not runner.contender.reserve]
    notes = []
    if short := [runner.contender.label for runner in unmeasured if not runner.could_not_start]:
        notes.append(f"Not measured within the budget: {'; '.join(short)}. A larger one may change the result.")
    if failed := [runner.contender.label for runner in unmeasured if runner.could_not_start]:
        notes.append(f"Not measured, since it could not be started: {'; '.join(failed)}. Run `autoep doctor`.")
    return decision._replace(candidates=(decision.chosen.with_notes(*notes), *decision.candidates[1:]))


def _result(winner: Runner, runners: list[Runner], reason: str) -> list[Table]:
    """The winner's rules. When that is the CPU, they lower only the targets that were really tried."""
    device = next(filter(None, (runner.contender.device for runner in (winner, *runners) if runner.starts)), None)
    if device:
        reason = f"{reason.removesuffix('.')}, on the {device.name}."
    tables = (table | {"when": on_device(table["when"], device)} for table in winner.contender.tables)
    own, *against = (_with_reason(table, reason) for table in tables)
    if (level := winner.starts[0].level) != winner.contender.candidate.session_options.graph_optimization_level:
        own["session"] = {**own.get("session", {}), "graph_optimization_level": level}
    tried = {runner.contender.candidate.head for runner in runners if runner.verdict != "not tried"}
    lowered = (table | {"target": [name for name in table["target"] if name in tried]} for table in against)
    return [own, *(table for table in lowered if table["target"])]


@attrs.define
class _Checker:
    """Compares outputs with the first that it is shown, which are the CPU's."""

    hints: ModelHints
    precision: PrecisionLevel
    made: tuple[str, ...]
    _reference: list[list[Any]] | None = None

    def __call__(self, contender: Contender, outputs: list[list[Any]]) -> OutputDifference:
        hints = self.hints
        if self._reference is None:
            self._reference = outputs
            if self.made and any(map(_is_useless, outputs[0])):
                raise SessionError("An output holds no finite value.")
        lowered = bool(contender.candidate.lowerings)
        tolerance = tolerance_for(self.precision, lowered, hints.precision)
        names = [output.name for output in hints.outputs or ()]
        found = [
            compare(expected, actual, tolerance, names=names, loose=is_random(hints))
            for expected, actual in zip(self._reference, outputs, strict=True)
        ]
        worst = max(found, key=lambda found: (found.wrong is not None, found.error))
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


def _reason(won: Trial, trials: tuple[Trial, ...], goal: Goal) -> str:
    rivals = [trial for trial in trials if trial.cost and trial != won]
    rival = trials[0] if trials[0] in rivals else min(rivals, key=lambda trial: trial.cost or 0, default=None)
    own = f"{won.label} took {cost_text(won.cost, goal)}" if won.cost else f"{won.label} ran"
    against = f", against {cost_text(rival.cost, goal)} for {rival.label}" if rival and rival.cost else ""
    return f"Measured: {own}{against}."


def _with_reason(table: dict[str, Any], reason: str) -> dict[str, Any]:
    first = {key: table[key] for key in ("id", "target", "effect")}
    return first | {"reason": reason} | table
