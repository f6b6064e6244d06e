"""A decision as JSON data, and back."""

from collections.abc import Mapping
from typing import Any

import attrs

from autoep.errors import InputError
from autoep.facts.fit import Fit
from autoep.facts.host import Host
from autoep.facts.model import ModelHints
from autoep.facts.shapes import Range
from autoep.facts.subject import Subject
from autoep.facts.workload import Accepts, Goal, PrecisionLevel, Workload
from autoep.plan.record import Candidate, Decision, Reason, Trial
from autoep.structuring import check_format, structure, table, unstructure

PLAN_FORMAT = 1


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
        chosen = structure({name: data[name] for name in attrs.fields_dict(Candidate) if name in data}, Candidate)
        tips = structure(data["tips"], tuple[str, ...])
        placement = structure(data.get("placement", {}), Mapping[str, Fit])
        versions = structure(data.get("versions", {}), Mapping[str, str | None])
        return Decision(
            candidates=(chosen, *structure(data["alternatives"], tuple[Candidate, ...])),
            model=Subject(structure(data["model"], ModelHints), name=structure(data["model_name"], str | None)),
            host=Host.from_dict(data["host"]),
            workload=_read_workload(table(data["workload"])),
            reasons=structure(data["reasons"], tuple[Reason, ...]),
            undecided=structure(data["undecided"], Mapping[str, tuple[str, ...]]),
            tips=lambda: tips,
            placement=lambda: placement,
            versions=lambda: versions,
            trials=structure(data.get("trials", []), tuple[Trial, ...]),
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
