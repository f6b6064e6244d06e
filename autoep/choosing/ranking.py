"""The best (file, chain) pair among the variants of one model, and why each other lost."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from autoep._support.text import listing, megabytes
from autoep.choosing.finding import ModelFile
from autoep.choosing.forms import form_of, is_quantized, special_operators
from autoep.choosing.policy import policy
from autoep.providers.targets import CPU, label_of
from autoep.rulebook.situation import as_requested
from autoep.selection.decide import decide
from autoep.selection.problem import Problem

QUANTIZED = "It is quantised, which changes results. --allow-quantized lets it compete."
_ALIKE = "It would do as well, going by its graph. The weights were not compared; `autoep tune` checks the answers."


class Pair(NamedTuple):
    """A file, with the best chain that the rules give it."""

    file: ModelFile
    form: str
    quantized: bool
    provider: str  # the label of the chain's head
    score: int
    wanted: tuple[str, ...]  # the forms that the head prefers
    reason: str  # why it prefers them
    refused: tuple[str, ...]  # the fused operators that it would not take
    fits_memory: bool
    fault: str | None  # why it would not open
    measured_best: int  # 1 if a saved tuning chose this graph, and 2 if under this file's name too

    @property
    def suits(self) -> bool:
        return self.form in self.wanted and not self.refused


def pair_up(file: ModelFile, problem: Problem) -> Pair:
    decision = decide(problem)
    head, hints, host = decision.chosen.head, file.hints, problem.host
    on_cpu, quantized = head == str(CPU), is_quantized(hints)
    preference = policy().preference_of(head, problem.request.precision)
    refused = () if on_cpu or quantized else special_operators(hints)
    query = decision.fit_queries.get(head)
    if refused and query and (fit := as_requested(problem.model, problem.request).fit(query)):
        refused = tuple(op for op in refused if op in fit.cuts)
    device_memory = [] if on_cpu else [device.memory_gb or 0 for device in host.devices]
    room_gb = host.memory_gb and max([host.memory_gb, *device_memory]) * policy().memory_share
    chosen_by = [rule for rule in problem.rules if rule.file and rule.id in decision.chosen.rules]
    is_named = any(file.path.absolute().as_posix().endswith(f"/{rule.file}") for rule in chosen_by)
    return Pair(
        file=file,
        form=form_of(hints),
        quantized=quantized,
        provider="the CPU" if on_cpu else label_of(head),
        score=decision.chosen.score,
        wanted=preference.forms,
        reason=chosen_by[0].reason if chosen_by else preference.reason,
        refused=refused,
        fits_memory=not room_gb or (hints.size_mb or 0) / 1000 <= room_gb,
        fault=next(iter((*hints.warnings, *decision.load_problems)), None),
        measured_best=2 if is_named else int(bool(chosen_by)),
    )


def best_pair(pairs: Sequence[Pair], *, allow_quantized: bool) -> tuple[Pair, dict[Path, str]]:
    """The best pair, and why each other lost. Each round keeps those that do best in it, so one is always left."""
    left, lost = list(pairs), dict[Path, str]()

    def keep_least(cost: Callable[[Pair], float], why: Callable[[Pair], str]) -> None:
        least = min(map(cost, left))
        losers = [pair for pair in left if cost(pair) > least]
        left[:] = [pair for pair in left if cost(pair) == least]
        lost.update((pair.file.path, why(pair)) for pair in losers)

    keep_least(lambda pair: bool(pair.fault), lambda pair: pair.fault or "")
    keep_least(
        lambda pair: 0 if pair.fits_memory else pair.file.hints.size_mb or 0,
        lambda pair: f"Its {megabytes(pair.file.hints.size_mb or 0)} of weights would fill the host's memory.",
    )
    keep_least(lambda pair: pair.quantized and not allow_quantized, lambda _: QUANTIZED)
    keep_least(lambda pair: -pair.measured_best, lambda _: "A saved tuning chose another file.")
    # Floats are judged among themselves, or an int8 file on the CPU would beat the only float file on a GPU.
    closest_float = min((_distance(pair) for pair in left if not pair.quantized), default=None)
    keep_least(lambda pair: not pair.suits and (pair.quantized or _distance(pair) != closest_float), _unsuited)
    keep_least(
        lambda pair: -pair.score,
        lambda pair: f"It scores {pair.score} on {pair.provider}, against {left[0].score} on {left[0].provider}.",
    )
    keep_least(
        lambda pair: _place(pair.form, (*pair.wanted, *policy().last_resort)),
        lambda pair: f"On {pair.provider}, {left[0].form} comes before {pair.form}.",
    )
    keep_least(
        lambda pair: -len(pair.file.hints.free_axes or ()),
        lambda _: "It takes fewer input sizes, and gains nothing by that here.",
    )
    keep_least(
        lambda pair: pair.file.hints.file_format == "ort",
        lambda _: "A .ort graph is already optimised, perhaps for another machine.",
    )
    best = min(left, key=lambda pair: (pair.file.hints.fingerprint, pair.file.hints.size_mb, pair.file.path))
    lost.update((pair.file.path, _ALIKE) for pair in left if pair is not best)
    return best, lost


def _place(form: str, forms: Sequence[str]) -> int:
    return forms.index(form) if form in forms else len(forms)


def _distance(pair: Pair) -> int:
    return -1 if pair.suits else _place(pair.form, policy().last_resort)


def _unsuited(pair: Pair) -> str:
    if pair.refused and pair.form in pair.wanted:
        return f"{pair.provider} would not take its {listing(pair.refused, 3)}."
    return f"On {pair.provider}, {pair.form} is a last resort" + (
        " at this precision." if not pair.quantized and pair.provider != "the CPU" else "."
    )
