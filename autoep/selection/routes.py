"""The problems behind a session with routes: that of its general session, and that of each route."""

from attrs import evolve

from autoep.facts.shapes import CallShapes, resolve_sizes
from autoep.facts.view import ModelView
from autoep.frozen import FrozenDict
from autoep.providers.targets import CPU, kind_of
from autoep.selection.asked import config_for
from autoep.selection.decide import decide
from autoep.selection.problem import Problem

_FACTS_OF_SHAPES = {"model.static_shapes", "workload.fixed_shapes", "workload.bounded_shapes"}


def general_problem(problem: Problem) -> Problem:
    """The problem for a session that takes every input. The caller's sizes serve only to count the work."""
    request = problem.request._replace(shapes=FrozenDict(), adapt=True)
    general = evolve(problem, model=problem.model.at(problem.request.shapes), request=request)
    if not request.provider or problem.model.static_shapes:
        return general
    unfit = _needing_sizes(general)
    kept = tuple(choice for choice in request.provider if config_for(choice, problem.host).kind not in unfit)
    return evolve(general, request=request._replace(provider=kept or (CPU.kind,)))


def route_problem(problem: Problem, shapes: CallShapes) -> Problem:
    """The problem for calls of just these shapes."""
    model = problem.model.with_own_axis_names() if needs_a_copy(problem.model, shapes) else problem.model
    sizes = FrozenDict() if problem.model.static_shapes else shapes
    return evolve(problem, model=model, request=problem.request._replace(shapes=sizes, adapt=True))


def needs_a_copy(model: ModelView, shapes: CallShapes) -> bool:
    """Whether the axes can be fixed at these sizes only in a copy of the file."""
    if model.static_shapes or model.file_format == "ort" or None in (model.input_shapes or {}).values():
        return False
    return not resolve_sizes(shapes, model.input_shapes, False, model.file_format).static or bool(model.stale_shapes)


def _needing_sizes(problem: Problem) -> set[str]:
    """The providers of the caller's chain that a rule keeps from this model because of its dynamic axes."""
    decision = decide(problem)
    about_shapes = {rule.id for rule in problem.rules if _FACTS_OF_SHAPES.intersection(rule.facts)}
    return {
        kind_of(target)
        for target in decision.chosen.targets
        for reason in decision.reasons_about(target)
        if reason.effect == "exclude" and reason.rule in about_shapes
    }
