"""A plan in words: one report, shown as text, as a page, or against another."""

from typing import TYPE_CHECKING

from autoep._support.lazy import lazy_exports

if TYPE_CHECKING:
    from autoep.report.build import build_report
    from autoep.report.layout import in_encoding, plain_text
    from autoep.report.model import Report
    from autoep.report.text import explanation
else:  # most plans are never shown
    __getattr__ = lazy_exports(
        __name__,
        {
            "Report": "model",
            "build_report": "build",
            "explanation": "text",
            "in_encoding": "layout",
            "plain_text": "layout",
        },
    )

__all__ = ["Report", "build_report", "explanation", "in_encoding", "plain_text"]
