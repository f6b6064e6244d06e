"""A decision that will not be run."""

from typing import Any

from autoep import api
from autoep.environment import fill_from_environment
from autoep.files import StrPath
from autoep.plan.plan import Plan
from autoep.rulebook.vocabulary import situation
from autoep.selection.decide import decide
from autoep.selection.request import read_request


def trial_plan(path: StrPath, **arguments: Any) -> Plan:
    """Ranks as `select` does, but hashes no weights and makes no folder, so its cache paths are not real."""
    uncached: dict[str, Any] = arguments | {"cache_dir": False}
    plan = api.select(path, **uncached)
    given, _ = fill_from_environment({name: arguments.get(name) for name in ("provider", "exclude", "cache_dir")})
    decision, folder = plan._parts()[0], api.cache_folder(given["cache_dir"])
    if folder is None or decision.workload.accepts == "names":
        return plan
    host = decision.host
    now = situation(decision.model, host, decision.workload._replace(cache_dir=folder))
    return Plan._of(decide(now, decision.rules, read_request(given["provider"], given["exclude"], host), None))
