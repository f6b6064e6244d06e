"""`autoep doctor`."""

import math

import click

from autoep._support.forking import no_fork
from autoep._support.text import listing, with_fix
from autoep.cli import completion, flags
from autoep.cli.arguments import parse_names
from autoep.cli.output import show, show_json
from autoep.providers.targets import target_named
from autoep.report.layout import line, row
from autoep.report.summary import host_rows
from autoep.runtime.example import example_model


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
    with no_fork:
        from autoep.runtime.doctor import examine

    if math.isnan(timeout):
        raise click.BadParameter("expected a number of seconds.", param_hint="--timeout")
    required = [target_named(name) for name in parse_names(require) or ()]
    host, findings = examine(example_model(), required, timeout)
    unmet = [
        target for target in required if not any(found.works and target.covers(found.target) for found in findings)
    ]
    if as_json:
        providers = [
            {
                "provider": str(finding.target),
                "name": finding.target.spec.ort_name,
                "works": finding.works,
                "emulated": finding.emulated,
                "problem": None if finding.works else finding.said,
            }
            for finding in findings
        ]
        show_json(
            {"format": 1, "host": host and host.to_dict(), "providers": providers, "unmet": list(map(str, unmet))}
        )
    else:
        column = max(len(finding.target.label) for finding in findings) + 5
        lines = [*host_rows(host, column), line()] if host else []
        if host and host.ort_problem and host.providers:
            lines += row("Warning", with_fix(host.ort_problem, host.ort_fix), column=column, style="warning")
        for finding in findings:
            said = finding.said if finding.works else f"not usable. {finding.said}"
            if finding.emulated:
                said = "works, on an emulator"
            lines += row(finding.target.label, said, column=column, style="verdict" if finding.works else "warning")
        show(lines)
    if unmet:
        raise click.ClickException(f"required, and not working: {listing(unmet)}.")
