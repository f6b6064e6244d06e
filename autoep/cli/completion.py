"""What the shell offers on Tab. click completes commands, flags and fixed choices by itself."""

from collections.abc import Iterable

from click import Context, Parameter
from click.shell_completion import CompletionItem

from autoep.host.lookup import THIS_HOST, described_names
from autoep.providers.targets import target_names

ALL_HOSTS = "all"


def models(context: Context, parameter: Parameter, typed: str) -> list[CompletionItem]:
    """Leave files to the shell, which alone can descend into folders and quote what it finds."""
    return [CompletionItem(typed, type="file")]


def folders(context: Context, parameter: Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="dir")]


def hosts(context: Context, parameter: Parameter, typed: str) -> list[CompletionItem]:
    """Offer the names of hosts. What starts no name is the path of a snapshot."""
    names = [*described_names(), *((ALL_HOSTS, THIS_HOST) if parameter.multiple else ())]
    return _starting(typed, names) or [CompletionItem(typed, type="file")]


def providers(context: Context, parameter: Parameter, typed: str) -> list[CompletionItem]:
    """The last name of a chain such as `tensorrt,cu`."""
    before, comma, _ = typed.rpartition(",")
    return _starting(typed, (before + comma + name for name in target_names() if name not in before.split(",")))


def _starting(typed: str, words: Iterable[str]) -> list[CompletionItem]:
    return [CompletionItem(word) for word in words if word.startswith(typed.lower())]
