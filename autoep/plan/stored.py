"""A decision as JSON data, and back."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import attrs

from autoep.errors import InputError
from autoep.facts.fit import Fit
from autoep.facts.host import Host
from autoep.facts.model import ModelHints
from autoep.facts.shapes import Range
from autoep.facts.subject import Subject
from autoep.facts.workload import Accepts, Goal, PrecisionLevel, Workload
from autoep.plan.record import Candidate, Decision, Reason
from autoep.plan.trials import Trial
from autoep.structuring import check_format, gather, structure, table, unstructure

PLAN_FORMAT = 1

_SECTIONS = {
    "alternatives": tuple[Candidate, ...],
    "model": ModelHints,
    "model_name": str | None,
    "reasons": tuple[Reason, ...],
    "undecided": Mapping[str, tuple[str, ...]],
    "tips": tuple[str, ...],
    "placement": Mapping[str, Fit],
    "versions": Mapping[str, str | None],
    "trials": tuple[Trial, ...],
}


def write_decision(decision: Decision, chosen: Candidate, others: list[Candidate]) -> dict[str, Any]:
    return {
        "format": PLAN_FORMAT,
        **_write_candidate(chosen),
        "alternatives": list(map(_write_candidate, others)),
        "reasons": unstructure(decision.reasons),
        "undecided": unstructure(decision.undecided),
        "placement": unstructure(decision.placement()),
        "tips": list(decision.tips()),
        "trials": unstructure(decision.trials),
        "versions": dict(decision.versions()),
        "model_name": decision.model.name,
        "model": decision.model.hints().to_dict(),
        "host": decision.host.to_dict(),
        "workload": unstructure(decision.workload._asdict()),
    }


def _write_candidate(candidate: Candidate) -> dict[str, Any]:
    data: dict[str, Any] = unstructure(candidate)
    data["session_options"] = {name: value for name, value in data["session_options"].items() if value is not None}
    return data


def read_decision(data: Mapping[str, Any]) -> Decision:
    """The saved plan comes first among the candidates."""
    try:
        check_format(table(data)["format"], PLAN_FORMAT)
        if "reasons" not in data:
            raise ValueError("this is some other JSON, such as a host snapshot, or the answer for a folder or a grid.")
        chosen = structure({name: data[name] for name in attrs.fields_dict(Candidate) if name in data}, Candidate)
        whole = {"placement": {}, "versions": {}, "trials": [], **data}  # the earliest plans lack these
        read = gather((key, partial(structure, whole[key], kind)) for key, kind in _SECTIONS.items())
        read |= gather((("host", partial(Host.from_dict, data["host"])),))
        read |= gather((("workload", partial(_read_workload, table(data["workload"]))),))
        return Decision(
            candidates=(chosen, *read["alternatives"]),
            model=Subject(read["model"], name=read["model_name"]),
            tips=lambda: read["tips"],
            placement=lambda: read["placement"],
            versions=lambda: read["versions"],
            **{key: read[key] for key in ("host", "workload", "reasons", "undecided", "trials")},
        )
    except (KeyError, ValueError) as error:
        cause = f"the key {error} is missing." if isinstance(error, KeyError) else error
        raise InputError(f"not a valid saved plan (`autoep explain --json` writes one):\n  {cause}") from None


def _read_workload(data: Mapping[str, Any]) -> Workload:
    def size(item: object) -> Any:
        return structure(item, Range if isinstance(item, Mapping) else int)

    return Workload(
        goal=structure(data["goal"], Goal),
        precision=structure(data["precision"], PrecisionLevel),
        shapes={
            name: tuple(map(size, item)) if isinstance(item, list) else size(item)
            for name, item in table(data["shapes"]).items()
        },
        workers=structure(data["workers"], int),
        cache_dir=structure(data["cache_dir"], str | None),
        from_environment=structure(data["from_environment"], Mapping[str, str]),
        accepts=structure(data.get("accepts", "session"), Accepts),
    )
