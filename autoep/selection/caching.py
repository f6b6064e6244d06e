"""Giving a candidate its cache folders."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import attrs

from autoep.facts.host import Host
from autoep.facts.versions import is_older
from autoep.providers.base import Provider
from autoep.providers.names import KINDS
from autoep.providers.session import SessionConfig
from autoep.rulebook.vocabulary import Situation

WeightsDigest = Callable[[], str] | None  # None when the weights are not at hand


class Cached(NamedTuple):
    configs: list[Provider]
    folders: tuple[str, ...] = ()
    saved_graph: str | None = None


def with_caches(
    configs: list[Provider], session: SessionConfig, now: Situation, digest: WeightsDigest, *, reuse_graph: bool
) -> Cached:
    root = now.workload.cache_dir
    reuse_graph = reuse_graph and len(configs) == 1  # ORT cannot save a graph that has compiled nodes
    if root is None or not (reuse_graph or any(_takes_cache(config, now) for config in configs)):
        return Cached(configs)
    chain = [(config.kind, config.to_ort()[1]) for config in configs]
    key = cache_key(digest() if digest else repr(now.model.hints()), chain, session, now.host)
    if reuse_graph:
        return Cached(configs, saved_graph=os.path.join(root, f"graph-{key}"))
    filled, folders = [], []
    for config in configs:
        folder = os.path.join(root, f"{config.kind}-{key}")
        filled.append(config._filled(config._cache_options(folder)) if _takes_cache(config, now) else config)
        folders += [folder] * (folder in filled[-1].to_ort()[1].values())
    return Cached(filled, tuple(folders))


def _takes_cache(config: Provider, now: Situation) -> bool:
    fields, options = attrs.fields_dict(type(config)), config._cache_options("")
    too_new = any(is_older(now.host.ort_version, fields[name].metadata.get("since", "0")) for name in options)
    return bool(options) and not too_new


def cache_key(weights: str, chain: Sequence[tuple[str, Mapping[str, str]]], session: SessionConfig, host: Host) -> str:
    """ORT's own keys ignore the weights, so a retrained model would silently run its old engine."""
    import hashlib

    graph_settings = session.free_dimension_overrides, session.graph_optimization_level
    build = host._build([KINDS[kind].ort for kind, _ in chain if kind in KINDS])
    everything = weights, build, [(kind, sorted(options.items())) for kind, options in chain], graph_settings
    return hashlib.sha256(ascii(everything).encode()).hexdigest()[:20]
