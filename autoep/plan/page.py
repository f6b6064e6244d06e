"""A decision as one HTML page that needs no script and no other file."""

import html
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from autoep.plan import strip
from autoep.plan.explanation import chain_text, main_reason, provenance, reasons_about
from autoep.plan.plan import Plan
from autoep.plan.record import Candidate, Reason
from autoep.plan.summary import fit_summary, host_rows, inputs_summary, model_summary
from autoep.providers.options import set_fields
from autoep.providers.registry import CPU, label_of
from autoep.text import printable

DOCTYPE = "<!doctype html>"
_CUTS_SHOWN = 12
_LONGEST_TEXT = 2000


def page(plan: Plan, anonymous: Callable[[str], str]) -> str:
    """`anonymous` takes what is private out of each text."""
    return "\n".join(_Page(plan, anonymous).parts()) + "\n"


def _definitions(rows: Iterable[tuple[str, str]]) -> str:
    return "<dl>" + "".join(f"<dt>{term}</dt><dd>{markup}</dd>" for term, markup in rows if markup) + "</dl>"


class _Page:
    """Every method gives markup, and all that comes from the decision passes through `_text`."""

    def __init__(self, plan: Plan, anonymous: Callable[[str], str]) -> None:
        self._decision, self._chosen, others = plan._parts()
        self._candidates = [self._chosen, *others]
        self._anonymous = anonymous

    def parts(self) -> Iterator[str]:
        decision = self._decision
        name = self._text(os.path.basename(decision.model.name or "the model"))
        yield f'{DOCTYPE}\n<html lang="en"><head><meta charset="utf-8">'
        yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
        yield """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        style = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
        yield f"<title>autoep: {name}</title><style>{style}</style></head><body>"
        yield f'<p class="faint">autoep explain {name}</p><h1>Use {self._text(chain_text(self._chosen))}</h1>'
        yield f'<p class="faint">({provenance(self._decision, self._chosen)})</p>'
        yield _definitions(self._verdict())
        yield '<h2>Scores</h2><p class="faint">The highest offer, plus every adjustment. The CPU wins ties.</p>'
        yield from map(self._scores, self._candidates)
        overridden = self._overridden()
        if excluded := [each for each in decision.reasons if each.effect == "exclude" and each not in overridden]:
            yield "<h2>Ruled out</h2>"
            yield _definitions((self._text(label_of(reason.target)), self._reason(reason)) for reason in excluded)
        targets = sorted(decision.fit_queries, key=lambda target: target not in self._chosen.targets)
        if strips := list(filter(None, map(self._strip, targets))):
            yield '<h2>Predicted placement</h2><p class="faint">The nodes in execution order, from left to right, '
            yield "after constant folding and without shape arithmetic. "
            yield "In a large graph, each column shows the shares among several nodes.</p>"
            yield from strips
        yield "</body></html>"

    def _text(self, text: object) -> str:
        shown = printable(self._anonymous(str(text)))
        return html.escape(shown if len(shown) <= _LONGEST_TEXT else shown[:_LONGEST_TEXT] + "...")

    def _code(self, settings: Iterable[tuple[str, object]]) -> str:
        return "<br>".join(f"<code>{self._text(f'{name} = {value}')}</code>" for name, value in settings)

    def _reason(self, reason: Reason) -> str:
        sources = [] if reason.rule.startswith("autoep.") else [f"<code>{self._text(reason.rule)}</code>"]
        sources += [self._text(reason.basis)] if reason.basis else []
        for number, ref in enumerate(reason.refs, 1):
            is_link = re.fullmatch(r"https?://\S+", ref) and self._text(ref) == html.escape(ref)
            sources.append(
                f'<a href="{self._text(ref)}" rel="noreferrer">[{number}]</a>' if is_link else self._text(ref)
            )
        return f"{self._text(reason.reason)} <small>{' '.join(sources)}</small>"

    def _overridden(self) -> list[Reason]:
        about = (reason for target in self._chosen.targets for reason in reasons_about(self._decision, target))
        return [reason for reason in about if reason.effect == "exclude"]

    def _verdict(self) -> Iterator[tuple[str, str]]:
        decision, chosen = self._decision, self._chosen
        hints, workload = decision.model.hints(), decision.workload
        if why := main_reason(decision, chosen):
            against = "" if why.effect == "offer" else self._text(f"Not {label_of(why.target)}. ")
            yield "Why", against + self._reason(why)
        yield from (("Despite", self._reason(reason)) for reason in self._overridden())
        yield "Device", self._text(chosen.device or "")
        yield "Precision", self._text("; ".join(chosen.lowerings))
        yield from (("Warning", self._text(note)) for note in (*chosen.notes, *hints.warnings))
        for step in chosen.providers:
            yield f"{self._text(label_of(step.provider))} options", self._code(step.options.items())
        session = set_fields(chosen.session_options).items()
        yield "Session", self._code((name, json.dumps(value, ensure_ascii=False)) for name, value in session)
        yield "Model", f"{self._text(model_summary(hints))}<br>{self._text(inputs_summary(hints))}"
        yield "Host", "<br>".join(self._text(line[-1][1]) for line in host_rows(decision.host, column=2))
        asked = [f"goal {workload.goal}", f"precision {workload.precision}", f"workers {workload.workers}"]
        for name, size in workload.shapes.items():
            asked.append(f"{name}={','.join(map(str, size)) if isinstance(size, tuple) else size}")
        yield "Workload", self._text(" · ".join(asked))
        yield from (("Would change this", self._text(tip)) for tip in decision.tips())
        versions = {**decision.versions(), "model": hints.fingerprint}
        yield "Versions", self._text(" · ".join(f"{name} {version}" for name, version in versions.items() if version))

    def _scores(self, candidate: Candidate) -> str:
        reasons = [
            reason for reason in reasons_about(self._decision, candidate.targets[0]) if reason.effect != "exclude"
        ]
        reasons.sort(key=lambda reason: (not reason.score, reason.effect != "offer", -abs(reason.score)))
        reach = max(abs(reason.score) for reason in self._decision.reasons) or 1  # one scale for the whole page
        rows, total = [], 0
        for index, reason in enumerate(reasons):
            if not reason.score:
                rows.append(f"<p>{self._reason(reason)}</p>")
                continue
            outbid = reason.effect == "offer" and index > 0
            total += 0 if outbid else reason.score
            rows.append(
                f'<div class="rule{" uncounted" * outbid}">'
                f'<svg viewBox="{-reach} 0 {2 * reach} 10" preserveAspectRatio="none" aria-hidden="true">'
                f'<rect class="{"blue" if reason.score > 0 else "orange"}" x="{min(reason.score, 0)}" y="2" '
                f'width="{abs(reason.score)}" height="6"/><line y2="10"/></svg><b>{reason.score:+}</b>'
                f"<div>{'<em>A lower offer, not counted.</em> ' * outbid}{self._reason(reason)}</div></div>"
            )
        if total < candidate.score:
            rows.append('<p class="faint">There is a limit to what the shipped rules take off together.</p>')
        title = self._text(chain_text(candidate)) + " (chosen)" * (candidate is self._chosen)
        return f"<section><h3>{title}<span>{candidate.score}</span></h3>{''.join(rows)}</section>"

    def _strip(self, target: str) -> str:
        model, query = self._decision.model, self._decision.fit_queries[target]
        if (fit := model.fit(query)) is None:
            return ""
        nodes = [node for node in model.placed(query) or () if node.place != "shape"]
        label, summary = self._text(label_of(target)), self._text(f"It takes {fit_summary(fit).partition(';')[0]}.")
        tail = next((each.targets[1:] for each in self._candidates if each.targets[0] == target), (str(CPU),))
        others = self._text(" or ".join(map(label_of, tail)))
        refused = "".join(
            f'<rect class="orange" x="{run.start}" width="{run.length}" height="{run.refused}"/>'
            for run in strip.runs(nodes)
            if run.refused
        )
        return (
            f"<section><h3>{label}</h3><p>{summary}</p>"
            f'<svg class="strip" viewBox="0 0 {len(nodes)} {strip.HEIGHT}" preserveAspectRatio="none" role="img" '
            f'aria-label="{summary}"><rect class="blue" width="{len(nodes)}" height="{strip.HEIGHT}"/>{refused}</svg>'
            f'<p class="legend"><span><i class="blue"></i>{label}: {fit.taken:,} of {fit.nodes:,} nodes</span> '
            f'<span><i class="orange"></i>{others}: {fit.nodes - fit.taken:,}</span>'
            f"</p>{self._cuts(strip.cuts(nodes))}</section>"
        )

    def _cuts(self, cuts: list[strip.Cut]) -> str:
        rows = [
            f"<tr><td><code>{self._text(cut.op)}</code>: {self._text(cut.why)}</td>"
            f"<td>{cut.nodes:,}</td><td>{f'{cut.work_share:.0%}' if cut.work_share >= 0.01 else '&lt;1%'}</td></tr>"
            for cut in cuts[:_CUTS_SHOWN]
        ]
        if rest := cuts[_CUTS_SHOWN:]:
            rows.append(f"<tr><td>{len(rest):,} more</td><td>{sum(cut.nodes for cut in rest):,}</td><td></td></tr>")
        return f"<table><tr><th>Cut by</th><th>Nodes</th><th>Work</th></tr>{''.join(rows)}</table>" if rows else ""
