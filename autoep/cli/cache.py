"""`autoep cache`."""

import time
from pathlib import Path

import click

from autoep import api
from autoep.cache.folders import Listed, clear, list_entries, user_folder
from autoep.cli import flags
from autoep.cli.output import show, show_json
from autoep.environment import fill_from_environment
from autoep.plan.layout import Line, line
from autoep.text import megabytes


@click.command()
@click.argument("action", type=click.Choice(["show", "clear"], case_sensitive=False), default="show")
@click.option("--cache-dir", type=click.Path(), metavar="DIR", help="The folder, if not the one that session uses.")
@flags.as_json
def cache(action: str, cache_dir: str | None, as_json: bool) -> None:
    """Show the compiled engines and optimised graphs in the cache, or clear them. Other files are left alone."""
    given = fill_from_environment({"cache_dir": cache_dir})[0]["cache_dir"]
    root = Path(api.cache_folder(given) or user_folder())
    removed, kept = clear(root) if action == "clear" else ([], list_entries(root))
    removed, kept = ([each for each in entries if each.byte_count] for entries in (removed, kept))
    if as_json:
        listed = {"entries": kept, "removed": removed}
        show_json({"format": 1, "folder": str(root), **{k: [e._asdict() for e in v] for k, v in listed.items()}})
    elif action == "clear":
        busy = f"; {len(kept)} that another process is building were left" if kept else ""
        show([line(("plain", f"Removed {_total(removed)} from {root}{busy}."))])
    else:
        show([line(("strong", str(root)), ("plain", f"  {_total(kept)}")), *map(_entry_line, kept)])


def _total(entries: list[Listed]) -> str:
    size = megabytes(sum(each.byte_count for each in entries) / 1e6)
    return f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}, {size}"


def _entry_line(entry: Listed) -> Line:
    written = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.modified))
    return line(("plain", f"  {megabytes(entry.byte_count / 1e6):>9}  {written}  {entry.name}"))
