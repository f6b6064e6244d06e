"""Sessions with routes: a general session that takes every call, and others that each take one size faster."""

from typing import TYPE_CHECKING

from autoep._support.lazy import lazy_exports

if TYPE_CHECKING:
    from autoep.adapting.session import open_with_routes
else:  # a plain session needs none of this
    __getattr__ = lazy_exports(__name__, {"open_with_routes": "session"})

__all__ = ["open_with_routes"]
