"""The `host` argument: a `Host`, the name of a described host, or a snapshot file."""

import os
from functools import cache

from autoep._support.files import StrPath, read_json, read_shipped, shipped_rules
from autoep._support.text import listing, quoted, slug, unknown
from autoep.errors import InputError, MissingFileError, UsageError
from autoep.facts.host import Host
from autoep.host.probe import this_host

THIS_HOST = "here"


@cache
def described_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in (shipped_rules() / "hosts").glob("*.toml")))


def means_this_host(host: object) -> bool:
    return host is None or (isinstance(host, str) and slug(host) == THIS_HOST)


def find_host(host: Host | StrPath | None) -> Host:
    if means_this_host(host):
        return this_host()
    if isinstance(host, Host):
        return host
    if not isinstance(host, str | os.PathLike):
        raise UsageError(
            f"host must be a Host, a snapshot file or one of {listing(described_names())}; got {quoted(host)}."
        )
    if isinstance(host, str) and slug(host) in described_names():
        return _described(slug(host))
    try:
        return read_json(host, "host snapshot", "autoep host --json", Host.from_dict)
    except MissingFileError:
        if isinstance(host, str) and not {".", "/", os.sep} & set(host):
            raise InputError(f"{unknown('host', host, described_names())} Or give a snapshot file.") from None
        raise


@cache
def _described(name: str) -> Host:
    return Host.from_dict({"name": name, **read_shipped(shipped_rules() / "hosts" / f"{name}.toml")})
