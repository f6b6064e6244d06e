"""`autoep doctor`."""

import math

import click

from autoep.cli import completion, flags
from autoep.cli.arguments import parse_names
from autoep.cli.output import show, show_json
from autoep.plan.layout import line, row
from autoep.plan.summary import host_rows
from autoep.providers.registry import target_named
from autoep.text import listing, with_fix


@click.command()
@click.option(
    "--require",
    multiple=True,
    metavar="NAME",
    help="Exit with 1 unless this provider works.",
    shell_complete=completion.providers,
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=60,
    metavar="SECONDS",
    help="How long each provider may take (60).",
)
@flags.as_json
def doctor(require: flags.Flags, timeout: float, as_json: bool) -> None:
    """Run a small model on each provider, and say which work and how to mend the others."""
    from autoep.cli.example import example_model
    from autoep.runtime.doctor import examine

    if math.isnan(timeout):
        raise click.BadParameter("expected a number of seconds.", param_hint="--timeout")
    required = [target_named(name) for name in parse_names(require) or ()]
    host, findings = examine(example_model(), required, timeout)
    unmet = [each for each in required if not any(found.works and each.covers(found.target) for found in findings)]
    if as_json:
        providers = [
            {
                "provider": str(each.target),
                "name": each.target.config.ort_name,
                "works": each.works,
                "emulated": each.emulated,
                "problem": None if each.works else each.said,
            }
            for each in findings
        ]
        show_json(
            {"format": 1, "host": host and host.to_dict(), "providers": providers, "unmet": list(map(str, unmet))}
        )
    else:
        column = max(len(each.target.label) for each in findings) + 5
        lines = [*host_rows(host, column), line()] if host else []
        if host and host.ort_problem and host.providers:
            lines += row("Warning", with_fix(host.ort_problem, host.ort_fix), column=column, style="warning")
        for each in findings:
            said = "works, on an emulator" if each.emulated else each.said if each.works else f"not usable. {each.said}"
            lines += row(each.target.label, said, column=column, style="verdict" if each.works else "warning")
        show(lines)
    if unmet:
        raise click.ClickException(f"required, and not working: {listing(unmet)}.")
