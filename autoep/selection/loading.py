"""What a decision says about opening the model at all."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from autoep._support.text import counted, listing
from autoep.facts.fit import FitQuery, LoadFault
from autoep.providers.targets import CPU, Target, label_of
from autoep.rulebook.rule import Effect
from autoep.selection import decision
from autoep.selection.decision import Decision, Reason
from autoep.selection.members import Member
from autoep.selection.problem import Problem
from autoep.selection.ranking import Ranking, targets_in

_MOST_NAMED = 5
_MOST_SENTENCES = 4


def find_faults(problem: Problem, members: Mapping[Target, Member]) -> tuple[LoadFault, ...]:
    if CPU.kind not in problem.operator_lists:
        return ()
    cpu = FitQuery(problem.operator_lists[CPU.kind], problem.host.ort_version)
    others = {str(target): query for target, member in members.items() if (query := member.situation.fit_query)}
    return members[CPU].situation.model.load_faults(cpu, others)


def load_problems(targets: Collection[str], faults: Iterable[LoadFault]) -> list[str]:
    """Why a chain of these targets cannot open the model, and the fix. What is not certain is left unsaid."""
    problems = []
    for fault, cause in _causes(fault for fault in faults if fault.is_certain and fault.takers.isdisjoint(targets)):
        if fault.takers:
            others = " or ".join(sorted(set(map(label_of, fault.takers))))
            problems.append(f"The model will not open without {others}, which this chain leaves out. {cause}")
        else:
            problems.append(f"The model will not open as it is. {cause} {fault.fix}")
    return problems[:_MOST_SENTENCES]


def load_reasons(ranking: Ranking, faults: Sequence[LoadFault]) -> Iterator[Reason]:
    first = targets_in(ranking.chains[0])
    for problem in load_problems(first, faults):
        yield Reason(decision.LOAD_PROBLEM, decision.THE_MODEL, "adjust", problem)
    met = [fault for fault in faults if not fault.takers.isdisjoint(first)]
    effect: Effect = "offer" if ranking.is_led_by_needs else "adjust"
    if met:
        takers = (target for target in first if any(target in fault.takers for fault in met))
        text = f"{_causes(met)[0][1]} The model opens only with {' and '.join(map(label_of, takers))}."
        yield Reason(decision.NEEDED, first[0], effect, text)
    elif ranking.is_led_by_needs:
        text = f"Another of the models cannot be opened without {label_of(first[0])}."
        yield Reason(decision.NEEDED, first[0], effect, text)
    for head in ranking.cannot_open:
        unmet = _causes(fault for fault in faults if fault.takers and str(head) not in fault.takers)
        what = f"the model, nor can the CPU behind it. {unmet[0][1]}" if unmet else "another of the models."
        yield Reason(decision.CANNOT_OPEN, str(head), "exclude", f"{head.label} cannot open {what}")


def _causes(faults: Iterable[LoadFault]) -> list[tuple[LoadFault, str]]:
    """One sentence for the faults that differ in their operator alone."""
    subjects: dict[LoadFault, list[str]] = {}
    for fault in faults:
        subjects.setdefault(fault._replace(subject=""), []).append(fault.subject)
    return [
        (fault, f"{fault.cause} {listing(sorted(set(named)), _MOST_NAMED)}." if any(named) else fault.cause)
        for fault, named in subjects.items()
    ]


def newer_runtime(problem: Problem, first: str) -> Iterator[Reason]:
    cpu, version = problem.operator_lists.get(CPU.kind), problem.host.ort_version
    if cpu and cpu.registry.is_newer(version):
        known = cpu.registry.release(version).name
        text = (
            f"ONNX Runtime {version} is newer than autoep's operator lists, which end at {known}, "
            "so a provider may take more of this model than predicted."
        )
        yield Reason(decision.NEWER_RUNTIME, first, "adjust", text)


def with_overridable_weights(decided: Decision, count: int | None) -> Decision:
    """They cost the CPU some speed, which is worth a remark. An accelerator they can cut to pieces, so that warns."""
    if not count:
        return decided
    text = (
        f"The file lists {counted(count, 'weight')} among its inputs, so ONNX Runtime cannot fold or prepack them, "
        "which slows the model. Remove them from graph.input, as ONNX Runtime's remove_initializer_from_input.py does."
    )
    if decided.fit_queries:
        return decided.with_notes(text)
    return decided._replace(reasons=(*decided.reasons, Reason(decision.OVERRIDABLE_WEIGHTS, CPU.kind, "adjust", text)))
