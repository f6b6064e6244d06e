"""The flags that several commands share."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar, get_args

import click

from autoep.cli import completion
from autoep.cli.arguments import parse_hints, parse_names, parse_shapes
from autoep.facts.workload import Accepts, Goal, PrecisionLevel
from autoep.host.lookup import described_names

Flags = tuple[str, ...]
Command = TypeVar("Command", bound=Callable[..., Any])

HOST_HELP = f"Another machine: a snapshot from `autoep host --json`, or one of {', '.join(described_names())}."

model = click.argument("model", shell_complete=completion.models)
host = click.option("--host", metavar="NAME|FILE", help=HOST_HELP, shell_complete=completion.hosts)
as_json = click.option("--json", "as_json", is_flag=True, help="Write JSON instead of text.")
shape = click.option(
    "--shape",
    multiple=True,
    metavar="NAME=SIZES",
    help="Size a dynamic axis (seq=128), bound it (seq=1:64:512: least, usual, most), list its sizes (batch=1,8,32) "
    "or size an input (x=1,3,48,192).",
)
rules = click.option(
    "--rules", multiple=True, type=click.Path(), metavar="FILE", help="A TOML file to lay over the shipped rules."
)
accepts = click.option(
    "--accepts",
    type=click.Choice(get_args(Accepts), case_sensitive=False),
    default="session",
    help="What the library that opens the model can be given: names alone, options too, or a session (default).",
)
_SELECTION = (
    click.option(
        "--provider",
        multiple=True,
        metavar="NAME",
        help="Use this provider, or this chain: tensorrt,cuda.",
        shell_complete=completion.providers,
    ),
    click.option(
        "--exclude",
        multiple=True,
        metavar="NAME",
        help="Leave these providers out.",
        shell_complete=completion.providers,
    ),
    click.option(
        "--goal",
        type=click.Choice(get_args(Goal), case_sensitive=False),
        default="latency",
        help="What to favour: latency (default), time to the first result, memory, CPU time, or calls a second.",
    ),
    click.option(
        "--precision",
        type=click.Choice(get_args(PrecisionLevel), case_sensitive=False),
        default="native",
        help="Never below the file's; a device's own arithmetic (default); or optional fp16 and bf16 too.",
    ),
    shape,
    click.option("--workers", type=int, metavar="N", help="How many sessions or processes share the cores."),
    click.option("--cores", type=float, metavar="N", help="How many cores they may use, if not all."),
    click.option("--hint", multiple=True, metavar="NAME=VALUE", help="Correct a derived hint: task=text-to-speech."),
    click.option(
        "--cache-dir",
        type=click.Path(),
        shell_complete=completion.folders,
        metavar="DIR",
        help="A folder for compiled engines.",
    ),
    rules,
)


def selection(command: Command) -> Command:
    """The flags that `select_arguments` reads."""
    return reduce(lambda decorated, flag: flag(decorated), reversed(_SELECTION), command)


def select_arguments(
    provider: Flags, exclude: Flags, shape: Flags, hint: Flags, rules: Flags, **as_they_are: Any
) -> dict[str, Any]:
    return {
        "provider": parse_names(provider),
        "exclude": parse_names(exclude),
        "shapes": parse_shapes(shape),
        "hints": parse_hints(hint),
        "rules": rules or None,
        **as_they_are,
    }
