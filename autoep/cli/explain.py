"""`autoep explain`."""

from typing import Any

import click

from autoep import api
from autoep.cli import flags
from autoep.cli.output import show, show_json


@click.command()
@click.argument("model", type=click.Path())
@click.option("--host", metavar="NAME|FILE", help=flags.HOST_HELP)
@flags.selection
@flags.accepts
@click.option("-v", "--verbose", is_flag=True, help="Add every rule, score and reference.")
@flags.as_json
def explain(model: str, verbose: bool, as_json: bool, **selection: Any) -> None:
    """Say which providers to use for MODEL, and why.

    MODEL is an .onnx or .ort file. The last line of the answer is ready to paste into InferenceSession.
    """
    plan = api.select(model, **flags.select_arguments(**selection))
    if as_json:
        show_json(plan.to_dict())
    else:
        show(plan._lines(verbose))
