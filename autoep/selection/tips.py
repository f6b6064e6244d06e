"""What would change the verdict, found by deciding again with other arguments."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

from autoep.errors import AutoEPError
from autoep.facts.model import ModelHints
from autoep.facts.shapes import MAX_AXIS_SIZE, Range, Sizes
from autoep.facts.workload import Workload
from autoep.providers.registry import CPU
from autoep.rulebook.rule import Rule
from autoep.rulebook.vocabulary import Situation, situation
from autoep.selection.ranking import Ranking, rank
from autoep.selection.request import Request

Shapes = dict[str, Range | tuple[Range, ...]]

_FIX = "python -m onnxruntime.tools.make_dynamic_shape_fixed --help"
_MOST_FLAGS = 6  # past this, a tip is no longer something to paste


def find_tips(ranking: Ranking, now: Situation, rules: Sequence[Rule], request: Request) -> tuple[str, ...]:
    """Each tip is an outcome, a colon, and what to type."""
    if request.chain or len(ranking.members) == 1:
        return ()

    def new_head(changed: Callable[[], Situation]) -> str | None:
        try:
            head = rank(changed(), rules, request).chains[0][0].target
        except AutoEPError:  # these arguments are ours, so a clash with a user's rules is not the user's mistake
            return None
        return None if head in (ranking.chains[0][0].target, CPU) else head.label

    for flags, workload in _trials(now):
        if head := new_head(partial(situation, now.model, now.host, workload)):
            change = "this" if workload.shapes == now.workload.shapes else "your own sizes in place of these"
            return (f"{head} comes first with {change}: {' '.join(flags)}",)
    unpinnable = any(not axis.pinnable for axis in now.model.hint("free_axes") or ())
    if unpinnable and (head := new_head(lambda: now._replace(sizes=Sizes({}, {}, static=True, bounded=True)))):
        return (f"{head} comes first with fixed shapes; these axes cannot be pinned, so edit the .onnx: {_FIX}",)
    return ()


def _trials(now: Situation) -> Iterator[tuple[list[str], Workload]]:
    """Changes to the arguments, smallest first. Sizes that the caller gave in full are left alone."""
    workload, all_shapes = now.workload, [Shapes()]
    if not now.sizes.bounded:
        all_shapes += [_example_shapes(now.model.hints(), ranged=ranged) for ranged in (True, False)]
    for shapes, cache in product(all_shapes, (False, True) if workload.cache_dir is None else (False,)):
        if len(shapes) <= _MOST_FLAGS and (shapes or cache):
            flags = [_flag(name, sizes) for name, sizes in shapes.items()] + ["--cache-dir DIR"] * cache
            changed = workload._replace(shapes=shapes or workload.shapes)
            yield flags, changed._replace(cache_dir="DIR") if cache else changed
    if workload.precision == "full":
        yield ["--precision native"], workload._replace(precision="native")


def _flag(name: str, sizes: Range | tuple[Range, ...]) -> str:
    return "--shape " + shlex.quote(f"{name}={','.join(map(str, sizes)) if isinstance(sizes, tuple) else sizes}")


def _example_shapes(hints: ModelHints, *, ranged: bool) -> Shapes:
    """A size for every free axis: by axis name where that works, else by input."""
    if not hints.work or not hints.free_axes:
        return {}
    by_input = {
        axis.input: [Range(*[min(max(size, 1), MAX_AXIS_SIZE // 4)] * 3) for size in hints.work.shapes[axis.input]]
        for axis in hints.free_axes
    }
    for axis in hints.free_axes:
        usual = by_input[axis.input][axis.index].opt
        if ranged and axis.role in ("batch", "sequence"):
            by_input[axis.input][axis.index] = Range(1, usual, max(4 * usual, 8))
    if all(axis.pinnable for axis in hints.free_axes):
        return {str(axis.name): by_input[axis.input][axis.index] for axis in hints.free_axes}
    return {name: tuple(sizes) for name, sizes in by_input.items()}
