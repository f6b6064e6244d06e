"""The line of `autoep explain` that says what this model would gain from `doctor`'s advice."""

from collections.abc import Mapping, Sequence
from typing import Any

from autoep.arguments import read_arguments
from autoep.errors import AutoEPError
from autoep.installing.advice import advise
from autoep.plan.plan import Plan, state_of
from autoep.providers.targets import kind_of, label_of
from autoep.report.layout import Line, line
from autoep.selection.decide import decide
from autoep.selection.problem import Problem


def with_gain(lines: list[Line], plan: Plan, arguments: Mapping[str, Any], hosts: Sequence[str]) -> list[Line]:
    """The explanation, with that line after its first paragraph if another provider would come first."""
    state = state_of(plan)
    if not isinstance(state.basis, Problem):
        return lines
    advice = advise(state.basis.host)
    if not advice.packages:
        return lines
    try:
        then = {**arguments, "host": advice.host, "cache_dir": state.basis.request.cache_dir or False}
        head = decide(read_arguments(then).problem(state.basis.model)).chosen.head
    except AutoEPError:  # the caller named a provider that the new wheel lacks
        return lines
    package = advice.packages.get(kind_of(head))
    if package is None or head == state.chosen.head:
        return lines
    means = f"{package} fixed" if package == state.basis.host.ort_package else package
    gain = f"With {means}, this model would run on {label_of(head)}."
    how = "autoep doctor --host" if hosts else "autoep doctor"
    end = lines.index(line()) if line() in lines else 0
    return [*lines[:end], line(), line(("warning", "Install  "), ("plain", f"{gain} See `{how}`.")), *lines[end:]]
