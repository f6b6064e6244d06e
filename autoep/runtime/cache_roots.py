"""Which cache folder `session` and `tune` use. One that cannot be had costs the cache, and nothing else."""

import os
from collections.abc import Mapping
from typing import Any

from autoep._support.text import printable
from autoep.arguments import Arguments, cache_folder, fill_from_environment, read_arguments
from autoep.cache.folders import make_folder
from autoep.cache.home import user_folder
from autoep.cache.limit import limit_bytes
from autoep.errors import InputError
from autoep.facts.host import Host
from autoep.plan.state import PlanState
from autoep.runtime.opening import log
from autoep.selection.problem import Problem


def read_with_default_cache(given: Mapping[str, Any]) -> Arguments:
    """The arguments of `select`, where `cache_dir` defaults to the user's cache folder."""
    arguments = read_arguments(given)
    request = arguments.request
    limit_bytes()  # a mistake in it is reported now, and not only once something has been built
    if request.cache_dir is not None:
        root = _made(request.cache_dir)
    elif given.get("cache_dir") is False or request.accepts == "names":
        root = None
    else:  # a service with no home folder is common, and has asked for nothing
        root = _made(user_folder(), quietly=True)
    return arguments._replace(request=request._replace(cache_dir=root))


def root_for_plan(state: PlanState, here: Host) -> str | None:
    """A saved plan's folder may be another machine's, so it is made only where it plainly belongs here."""
    root = state.basis.request.cache_dir
    if root is None or isinstance(state.basis, Problem):
        return _made(root)
    could_be_ours = state.basis.host.os == here.os and os.path.isdir(os.path.dirname(root))
    if os.path.isabs(root) and (os.path.isdir(root) or could_be_ours):
        return _made(root)
    if local := cache_folder(fill_from_environment({"cache_dir": None})[0]["cache_dir"]):
        return _made(local)
    log.warning("Going on without a cache: the plan's, %s, is not here. Set AUTOEP_CACHE_DIR.", printable(root))
    return None


def _made(root: str | None, *, quietly: bool = False) -> str | None:
    if root is None:
        return None
    try:
        make_folder(root)
    except InputError as error:
        if not quietly:
            log.warning("Going on without a cache: %s", error)
        return None
    return root
