"""Choosing one file of a model, and its plan."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from autoep import api
from autoep.errors import InputError, UsageError
from autoep.facts.shapes import plain_shapes, shape_text
from autoep.files import StrPath
from autoep.host.lookup import find_host
from autoep.plan.plan import Plan
from autoep.plan.summary import model_summary
from autoep.text import listing, quoted
from autoep.variants.finding import ModelFile, read_models
from autoep.variants.grouping import group_variants
from autoep.variants.ranking import Pair, best_pair, pair_up
from autoep.variants.sizes import check_names, shapes_for
from autoep.variants.trial import trial_plan


class Choice(NamedTuple):
    file: ModelFile
    plan: Plan
    why: str
    lost: list[tuple[ModelFile, str]]  # each other variant, and why not


def choose(
    paths: StrPath | Iterable[StrPath], *, allow_quantized: bool = False, **select_arguments: Any
) -> tuple[Path, Plan]:
    """Choose among the files of one model (fp32, fp16, fused, quantised), by their graphs and not their names.

    Args:
        paths: A list of model files, or a folder. That is searched 3 folders deep, for up to 100 files.
        allow_quantized: Let quantised files compete. They change results, so by default they are a last resort.
        **select_arguments: As for `select`.

    A file that cannot be read is passed over, with a warning in the plan. Files of different models are an error.
    """
    if not isinstance(allow_quantized, bool):
        raise UsageError(f"allow_quantized: expected True or False, got {quoted(allow_quantized)}.")
    files, unreadable = read_models(paths)
    groups = group_variants(files)
    if len(groups) > 1:
        models = (f"{listing((file.path for file in group), 8)}: {model_summary(group[0].hints)}" for group in groups)
        problem = f"these are {len(groups)} different models, not variants of one. Give the files of one of them:"
        raise InputError("\n  ".join([problem, *models]))
    check_names(plain_shapes(select_arguments.get("shapes")), files)
    choice = choose_among(groups[0], allow_quantized=allow_quantized, **select_arguments)
    return choice.file.path, _with_notes(choice.plan, [f"Passed over: {error}" for error in unreadable.values()])


def choose_among(variants: Sequence[ModelFile], *, allow_quantized: bool, **arguments: Any) -> Choice:
    """A name in `shapes` that none of them has is ignored."""
    shapes = plain_shapes(arguments.pop("shapes", None))
    arguments["host"] = find_host(arguments.get("host"))
    pairs, errors = [], {}
    for file in variants if len(variants) > 1 else ():
        try:
            pairs.append(pair_up(file, trial_plan(file.path, shapes=shapes_for(file, variants, shapes), **arguments)))
        except UsageError as error:  # the caller's shapes or provider may rule out some of the files only
            errors[file.path] = error
    if errors and not pairs:
        raise next(iter(errors.values()))
    best, lost = best_pair(pairs, allow_quantized=allow_quantized) if pairs else (None, {})
    file = best.file if best else variants[0]
    plan = api.select(file.path, shapes=shapes_for(file, variants, shapes), **arguments)
    if best is None:
        return Choice(file, plan, "It is the only file of this model.", [])
    lost |= {path: str(error) for path, error in errors.items()}
    return Choice(
        file,
        _with_notes(plan, list(_cautions(best, variants, allow_quantized))),
        best.reason if best.suits else f"No file has a form that {best.provider} prefers, and this is the closest.",
        [(other, lost[other.path]) for other in variants if other is not file],
    )


def _cautions(best: Pair, variants: Sequence[ModelFile], allow_quantized: bool) -> Iterator[str]:
    if not best.fits_memory:
        yield "Even the smallest file would fill the host's memory."
    if best.quantized and not allow_quantized:
        yield "This file is quantised, which changes results. No float file can run here."
    if best.file.hints.static_shapes and not all(file.hints.static_shapes for file in variants):
        inputs = (name + shape_text(shape) for name, shape in (best.file.hints.input_shapes or {}).items())
        yield f"This file takes only {listing(inputs, 1)}. If your sizes vary, give their range in shapes."


def _with_notes(plan: Plan, notes: Sequence[str]) -> Plan:
    decision = plan._parts()[0]
    candidates = tuple(attrs.evolve(each, notes=(*each.notes, *notes)) for each in decision.candidates)
    return Plan._of(decision._replace(candidates=candidates))
