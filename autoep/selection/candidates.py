"""A ranked chain made concrete: options in the host's dialect, session options, and what the user should know."""

from collections.abc import Iterator

import attrs

from autoep.facts.host import Host, ProviderStatus
from autoep.facts.versions import is_older
from autoep.frozen import FrozenDict
from autoep.plan.record import Candidate, Step
from autoep.providers.base import Provider
from autoep.providers.session import SessionConfig
from autoep.rulebook.vocabulary import Situation
from autoep.selection.availability import devices_for, package_to_install, status_of
from autoep.selection.caching import WeightsDigest, with_caches
from autoep.selection.ranking import Chain
from autoep.selection.settling import settle_session
from autoep.text import listing, with_fix

OLDEST_ORT = "1.21"


def build_candidate(chain: Chain, now: Situation, weights_digest: WeightsDigest) -> Candidate:
    host, head = now.host, chain[0]
    session, reuse_graph = settle_session([rule for member in chain for rule in member.rules], now)
    threads = session.intra_op_num_threads
    configs = [member.config._with_threads(threads) if threads else member.config for member in chain]
    configs = [config._for_runtime(host, _status(config, host)) for config in configs]
    entries = {key: value for each in configs for key, value in each._session_entries(_status(each, host)).items()}
    if entries:
        session = attrs.evolve(session, config_entries={**(session.config_entries or {}), **entries})
    cached = with_caches(configs, session, now, weights_digest, reuse_graph=reuse_graph)
    notes = list(_notes(chain, session, now))
    if cached.folders and weights_digest is None:
        notes.append("The weights are not at hand to key the cache on, so give each model its own cache_dir.")
    return Candidate(
        providers=tuple(_step(config, now) for config in cached.configs),
        session_options=session,
        targets=tuple(str(member.target) for member in chain),
        score=head.score,
        rules=tuple(dict.fromkeys(rule.id for member in chain for rule in member.rules if member.follows(rule))),
        lowerings=tuple(lowering.text for member in chain for lowering in member.lowerings),
        notes=tuple(notes),
        needs_session_options=bool(session.free_dimension_overrides or session.graph_optimization_level),
        device=head.device.name if head.device and head.target.hardware and _has_choice(chain, host) else None,
        caches=cached.folders,
        saved_graph=cached.saved_graph,
    )


def _status(config: Provider, host: Host) -> ProviderStatus:
    return status_of(config.kind, host) or ProviderStatus(config.ort_name)


def _step(config: Provider, now: Situation) -> Step:
    options = {} if now.workload.accepts == "names" else config.to_ort()[1]
    return Step(config.kind, _status(config, now.host).listed_as or config.ort_name, FrozenDict(options))


def _has_choice(chain: Chain, host: Host) -> bool:
    return len(devices_for(chain[0].target, host)) > 1


def _notes(chain: Chain, session: SessionConfig, now: Situation) -> Iterator[str]:
    host = now.host
    if host.ort_problem:
        yield with_fix(host.ort_problem, host.ort_fix)
    elif host.ort_package is None:
        yield f"ONNX Runtime is not installed. To run the model: pip install {package_to_install(host)}"
    elif is_older(host.ort_version, OLDEST_ORT):
        yield f"ONNX Runtime {host.ort_version} may refuse these options. Upgrade to {OLDEST_ORT} or later."
    if session.free_dimension_overrides:
        yield (
            f"This plan depends on pinning {listing(session.free_dimension_overrides)}, so pass "
            "plan.session_options() as well as the list. Inputs of any other size are then refused."
        )
    if session.graph_optimization_level:
        yield "This plan depends on its optimisation level, so pass plan.session_options() as well as the list."
    for member in chain[:-1]:
        if _status(member.config, host).session_only:
            yield f"No provider list reaches the {member.config.label} plugin here. Use autoep.session()."
        if member.device and member.device.kind == "emulator":
            yield f"{member.config.label} runs on an emulator here, which is good for tests only."
        if caveat := member.config._caveat(now.model.hint("precision")):
            yield caveat
