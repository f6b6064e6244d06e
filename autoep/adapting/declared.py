"""The routes for the sizes that the caller declares. The rules alone decide these."""

import math
from collections.abc import Callable, Iterator

from autoep._support.text import listing, printable
from autoep.adapting.capacity import MOST_DECLARED, room_for_routes
from autoep.adapting.opener import RouteOpener, Wanted
from autoep.adapting.routes import OpenRoute
from autoep.adapting.table import RouteTable
from autoep.adapting.tallies import SAMPLES
from autoep.analysis.model import ModelAnalysis
from autoep.errors import SessionError, UsageError
from autoep.facts.parts import FreeAxis
from autoep.facts.shapes import CallShapes, ShapesArgument, call_text, combinations_of, listed_axes, resolve_sizes
from autoep.facts.workload import Feed
from autoep.providers.targets import label_of
from autoep.runtime.opening import log
from autoep.selection.decide import decide
from autoep.selection.routes import route_problem


def declared_calls(model: ModelAnalysis, given: ShapesArgument) -> list[CallShapes]:
    """Whole shapes for each combination of sizes. There is none if an axis is left with no one size."""
    lists = listed_axes(given, model.input_shapes)
    if (count := math.prod(map(len, lists.values()))) > MOST_DECLARED:
        raise UsageError(
            f"shapes: the lists give {count:,} combinations, and a session opens routes for at most {MOST_DECLARED}. "
            "List fewer sizes, or leave them to adapt=True."
        )
    if not given or model.static_shapes:
        return []
    found = []
    for sizes in combinations_of(given, model.input_shapes):
        if unsized := list(dict.fromkeys(_unsized(model, sizes))):
            if lists:
                log.warning("No route is declared, since shapes gives no size or list for %s.", listing(unsized))
            return []
        found.append(model.at(sizes).call_shapes)
    return found


def open_declared(
    calls: list[CallShapes],
    table: RouteTable,
    opener: RouteOpener,
    feeds_at: Callable[[CallShapes], list[Feed]],
    *,
    strict: bool,
) -> None:
    for shapes in calls:
        held = len(table.by_key)
        for wanted in _worth_opening(shapes, opener):
            try:
                if held >= room_for_routes(opener.graph.byte_count / 1e6, held, opener.job.host):
                    raise SessionError("There is too little free memory.")
                table.add(_as_declared(opener.open(wanted, feeds=feeds_at(shapes))))
                break
            except SessionError as error:
                where = f"{call_text(shapes)} on {printable(label_of(wanted.candidate.head))}"
                if strict:
                    raise SessionError(
                        f"cannot open the route for {where}. {error} Drop strict to go on without it."
                    ) from error
                log.warning("The route for %s cannot be opened: %s", where, error)


def _worth_opening(shapes: CallShapes, opener: RouteOpener) -> Iterator[Wanted]:
    """The candidates for these sizes that rank above what the general session is."""
    problem = route_problem(opener.problem, shapes)
    decision = decide(problem)
    for rank in range(1 if problem.request.provider else len(decision.candidates)):
        wanted = opener.wanted(shapes, problem, decision._replace(candidates=decision.candidates[rank:]))
        if opener.is_general(wanted):
            return
        yield wanted


def _as_declared(route: OpenRoute) -> OpenRoute:
    route.is_declared, route.checks_left = True, SAMPLES  # no race has shown it to be right
    return route


def _unsized(model: ModelAnalysis, given: ShapesArgument) -> Iterator[str]:
    sizes = resolve_sizes(given, model.input_shapes, False, model.file_format)
    yield from (name for name, shape in sizes.free_inputs.items() if shape is None)
    for axis in model.free_axes:
        size = sizes.given_for(axis.input, axis.index)
        if (size.min != size.max) if size else not _goes_without_saying(axis, model):
            yield axis.name or f"axis {axis.index} of {axis.input}"


def _goes_without_saying(axis: FreeAxis, model: ModelAnalysis) -> bool:
    """A batch that is not mentioned is 1, and some sizes the graph forces."""
    return axis.role in ("batch", "channels") or (axis.role == "spatial" and model.forces_image_side)
