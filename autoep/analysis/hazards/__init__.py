"""Traits of a graph that some provider gets wrong, fails on or is slow at."""

from typing import TYPE_CHECKING

from autoep._support.lazy import lazy_exports

if TYPE_CHECKING:
    from autoep.analysis.hazards.integers import find_wide_integers
    from autoep.analysis.hazards.kernels import count_looped_nodes, find_inner_reductions, highest_product_rank
else:  # a decision on a CPU host needs none of them
    __getattr__ = lazy_exports(
        __name__,
        {
            "find_wide_integers": "integers",
            "count_looped_nodes": "kernels",
            "find_inner_reductions": "kernels",
            "highest_product_rank": "kernels",
        },
    )

__all__ = ["count_looped_nodes", "find_inner_reductions", "find_wide_integers", "highest_product_rank"]
