"""The public calls, which join the edges (files, machine, environment) to the pure decision."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from autoep.environment import fill_from_environment
from autoep.errors import UsageError
from autoep.facts.host import Host
from autoep.facts.shapes import ShapesArgument, check_shape_names, plain_shapes, shape_names
from autoep.facts.subject import Subject
from autoep.facts.workload import Accepts, Goal, PrecisionLevel, Workload
from autoep.files import StrPath
from autoep.host.lookup import find_host
from autoep.model.analysis import Analysis
from autoep.model.source import ModelArgument, ModelSource, open_model
from autoep.plan.plan import Plan
from autoep.rulebook.loader import Rules, load_rules, shipped_rules_for
from autoep.rulebook.vocabulary import situation
from autoep.selection.availability import usable_targets
from autoep.selection.caching import WeightsDigest
from autoep.selection.decide import decide
from autoep.selection.request import ProviderChoice, Request, read_request
from autoep.structuring import structure
from autoep.text import printable, quoted

if TYPE_CHECKING:
    from autoep.facts.model import ModelHints


def inspect(model: ModelArgument, *, shapes: ShapesArgument | None = None) -> "ModelHints":
    """Derive hints from a model's graph, without reading its weights.

    `model` is a path (`.onnx` or `.ort`), bytes or an `onnx.ModelProto`. Work is counted at `shapes`, as `select`
    takes them, or else at typical sizes.
    """
    return Subject(Analysis(open_model(model).model, plain_shapes(shapes))).hints()


def select(
    model: "ModelArgument | ModelHints | Sequence[ModelArgument | ModelHints]",
    *,
    provider: ProviderChoice | Sequence[ProviderChoice] | None = None,
    exclude: str | Sequence[str] | None = None,
    goal: Goal = "latency",
    precision: PrecisionLevel = "native",
    shapes: ShapesArgument | None = None,
    workers: int | None = None,
    hints: Mapping[str, object] | None = None,
    cache_dir: StrPath | None = None,
    host: Host | StrPath | None = None,
    rules: Rules | StrPath | Sequence[StrPath] | None = None,
    accepts: Accepts = "session",
) -> Plan:
    """Choose the execution providers for a model. Opens no session, and writes only under `cache_dir`.

    Args:
        model: A path (`.onnx` or `.ort`), bytes, an `onnx.ModelProto` or `ModelHints`; or a list of
            them, for one chain that is safe for all.
        provider: A name or typed config, or a list of them: exactly the chain to use. Rules fill unset options.
        exclude: Providers to leave out.
        goal: `latency`, `startup` (a few calls, then exit), `memory` or `efficiency` (least CPU time).
        precision: `full` (never below the file's), `native` (a device's own arithmetic) or `fast` (fp16 too).
        shapes: Axis name to a size or a `Range`; input name to a sequence of those.
        workers: How many sessions or processes share this machine's cores; 1 by default.
        hints: Corrections to the derived hints, such as `{"task": "text-to-speech"}`.
        cache_dir: A folder for compiled engines. Without one, slow compilers rank lower.
        host: A `Host`, the name of a described host, or a snapshot file; this machine by default.
        rules: TOML files to lay over the shipped table, or the result of `load_rules`.
        accepts: What the code that opens the model can be given: `names` alone, `options` too, or a `session`.

    `AUTOEP_PROVIDER`, `AUTOEP_EXCLUDE`, `AUTOEP_WORKERS`, `AUTOEP_CACHE_DIR` and `AUTOEP_RULES` stand in for an
    argument that is left out.
    """
    given = {"provider": provider, "exclude": exclude, "workers": workers, "cache_dir": cache_dir, "rules": rules}
    chosen, environment = fill_from_environment(given)
    try:
        accepts, folder = _argument("accepts", accepts, Accepts), cache_folder(chosen["cache_dir"])
        workload = Workload(
            goal=_argument("goal", goal, Goal),
            precision=_argument("precision", precision, PrecisionLevel),
            shapes=plain_shapes(shapes),
            workers=_workers(chosen["workers"]),
            cache_dir=None if accepts == "names" else folder,  # a cache is an option
            from_environment=environment,
            accepts=accepts,
        )
        machine = find_host(host)
        request = read_request(chosen["provider"], chosen["exclude"], machine)
        table = _rules(chosen["rules"], machine)
    except (ValueError, FileNotFoundError) as error:
        if environment:  # the cause may be a variable that the caller has forgotten
            error.args = (f"{error} (In effect: {printable(', '.join(map('='.join, environment.items())))}.)",)
        raise

    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if len(models) != 1:
        return _select_for_all(models, hints, machine, workload, table, request)
    subject, source = _subject(models[0], hints, workload.shapes)
    decision = decide(situation(subject, machine, workload), table, request, _prepare_cache(workload.cache_dir, source))
    for entry in decision.candidates[0].caches:  # MIGraphX does not make its own
        with suppress(OSError):
            os.makedirs(entry, exist_ok=True)
    return Plan._of(decision)


def _subject(
    model: "ModelArgument | ModelHints", hints: Mapping[str, object] | None, shapes: ShapesArgument
) -> tuple[Subject, ModelSource | None]:
    if not isinstance(model, str | os.PathLike):  # a path on a CPU host is decided without building this class
        from autoep.facts.model import ModelHints

        if isinstance(model, ModelHints):
            return Subject(model, hints), None
    source = open_model(model)
    return Subject(Analysis(source.model, shapes), hints, source.name), source


def _select_for_all(
    models: list[Any],
    hints: Mapping[str, object] | None,
    host: Host,
    workload: Workload,
    rules: Rules,
    request: Request,
) -> Plan:
    """Shapes serve only to count the work. Pins and profiles belong to one model, and so does an engine cache."""
    from autoep.selection.joint import join

    if not models:
        raise UsageError("the list of models is empty. Give one or more.")
    shared, decisions, known = workload._replace(shapes={}, cache_dir=None), [], set[str]()
    for model in models:
        subject = _subject(model, hints, {})[0]
        names = shape_names(subject.hint("input_shapes"))
        if sizes := {name: size for name, size in workload.shapes.items() if name in names}:
            subject = _subject(model, hints, sizes)[0]
        known |= names
        decisions.append(decide(situation(subject, host, shared), rules, request, None))
    check_shape_names(workload.shapes, known)
    return Plan._of(join(decisions, forced=bool(request.chain), had_cache=workload.cache_dir is not None))


def _rules(rules: Rules | StrPath | Sequence[StrPath] | None, host: Host) -> Rules:
    if rules is None:
        return shipped_rules_for({target.kind for target in usable_targets(host)})
    return rules if isinstance(rules, Rules) else load_rules(rules)


def _prepare_cache(cache_dir: str | None, source: ModelSource | None) -> WeightsDigest:
    if cache_dir is None:
        return None
    from autoep.cache.digests import weights_digest
    from autoep.cache.folders import make_folder

    make_folder(cache_dir)
    return weights_digest(source, cache_dir) if source else None


def _argument(name: str, value: object, kind: object) -> Any:
    try:
        return structure(value, kind)
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None


def _workers(workers: object) -> int:
    count: int = 1 if workers is None else _argument("workers", workers, int)
    if count < 1:
        raise UsageError(f"workers: expected 1 or more, got {count}.")
    return count


def cache_folder(cache_dir: object) -> str | None:
    if cache_dir is None or cache_dir is False:
        return None
    if not isinstance(cache_dir, str | os.PathLike) or not os.fspath(cache_dir):
        raise UsageError(f"cache_dir: expected the path of a folder, got {quoted(cache_dir)}.")
    return os.path.abspath(os.path.expanduser(cache_dir))
