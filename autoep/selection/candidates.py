"""A ranked chain made concrete: session options, cache folders and what the user should know."""

import os
from collections.abc import Callable, Iterator

from autoep.facts.versions import version_key
from autoep.frozen import FrozenDict
from autoep.plan.record import Candidate, Step
from autoep.providers.base import Provider
from autoep.providers.session import SessionConfig
from autoep.rulebook.vocabulary import Situation
from autoep.selection.ranking import Chain
from autoep.selection.settling import settle_session
from autoep.text import listing

OLDEST_ORT = "1.21"

WeightsDigest = Callable[[], str] | None  # None when the weights are not at hand


def build_candidate(chain: Chain, now: Situation, weights_digest: WeightsDigest) -> Candidate:
    session = settle_session([rule for member in chain for rule in member.rules], now)
    configs = [member.config for member in chain]
    notes = list(_notes(chain, session, now))
    if now.workload.cache_dir is not None and any(config._cache_options("") for config in configs):
        if weights_digest is None:
            notes.append("The weights are not at hand to key the cache on, so give each model its own cache_dir.")
        weights = weights_digest() if weights_digest else repr(now.model.hints())
        key = _cache_key(weights, configs, session, now)
        folders = [os.path.join(now.workload.cache_dir, f"{config.kind}-{key}") for config in configs]
        configs = [config._filled(config._cache_options(path)) for config, path in zip(configs, folders, strict=True)]
    return Candidate(
        providers=tuple(Step(config.kind, config.ort_name, FrozenDict(config.to_ort()[1])) for config in configs),
        session_options=session,
        targets=tuple(str(member.target) for member in chain),
        score=chain[0].score,
        rules=tuple(dict.fromkeys(rule.id for member in chain for rule in member.rules if member.follows(rule))),
        lowerings=tuple(lowering.text for member in chain for lowering in member.lowerings),
        notes=tuple(notes),
        needs_session_options=session.free_dimension_overrides is not None,
    )


def _cache_key(weights: str, configs: list[Provider], session: SessionConfig, now: Situation) -> str:
    """ORT's own keys ignore the weights, so a retrained model would silently run its old engine."""
    import hashlib

    host = now.host
    machine = host.os, host.os_version, host.arch, host.ort_package, host.ort_version, host.devices
    graph_settings = session.free_dimension_overrides, session.graph_optimization_level
    everything = weights, machine, [config.to_ort() for config in configs], graph_settings
    return hashlib.sha256(ascii(everything).encode()).hexdigest()[:20]


def _notes(chain: Chain, session: SessionConfig, now: Situation) -> Iterator[str]:
    host = now.host
    if host.ort_package is None:
        package = "onnxruntime-gpu" if any(device.vendor == "nvidia" for device in host.devices) else "onnxruntime"
        yield f"ONNX Runtime is not installed. To run the model: pip install {package}"
    elif host.ort_version and version_key(host.ort_version) < version_key(OLDEST_ORT):
        yield f"ONNX Runtime {host.ort_version} may refuse these options. Upgrade to {OLDEST_ORT} or later."
    if session.free_dimension_overrides:
        yield (
            f"This plan depends on pinning {listing(session.free_dimension_overrides)}, so pass "
            "plan.session_options() as well as the list. Inputs of any other size are then refused."
        )
    for member in chain[:-1]:
        if caveat := member.config._caveat(now.model.hint("precision")):
            yield caveat
