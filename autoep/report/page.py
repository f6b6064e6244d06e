"""A report as one HTML page that needs no script and no other file."""

import json
import os
import re
from collections.abc import Callable, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from autoep._support.text import printable
from autoep.facts.shapes import sizes_text
from autoep.providers.targets import label_of
from autoep.report.model import Report
from autoep.report.opening import calls_at_once
from autoep.report.strip import HEIGHT, Strip
from autoep.report.summary import host_summary, inputs_summary, model_summary, share_summary

_LONGEST_TEXT = 2000


def page(report: Report, strips: Sequence[Strip], anonymous: Callable[[str], str]) -> str:
    """The page's HTML. `anonymous` takes what is private out of each text."""

    def shown(value: object) -> object:
        if isinstance(value, Markup) or not isinstance(value, str):
            return value
        text = printable(anonymous(value))
        return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."

    environment = Environment(
        loader=PackageLoader("autoep.report", "templates"),
        autoescape=True,
        finalize=shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "label": label_of,
        "literal": lambda value: json.dumps(value, ensure_ascii=False),
        "share": share_summary,
        "sizes": sizes_text,
    }
    environment.tests["link"] = lambda ref: bool(re.fullmatch(r"https?://\S+", ref)) and shown(ref) == ref
    return environment.get_template("page.html").render(
        report=report,
        name=os.path.basename(report.model_name or "the model"),
        model=[model_summary(report.hints), inputs_summary(report.hints)],
        host=host_summary(report.host),
        reach=max((abs(reason.score) for reason in report.reasons), default=0) or 1,  # one scale for the whole page
        calls=calls_at_once(report),
        strips=strips,
        strip_height=HEIGHT,
    )
