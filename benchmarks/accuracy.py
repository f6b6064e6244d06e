"""Score the derived hints against a manifest's labels.

A model is right if its task, modality and autoregressive flag all are, wrong if one of them is stated and false, and
otherwise unknown.
"""

from collections import Counter

import autoep
from benchmarks.corpus.build import build
from benchmarks.corpus.manifest import Spec, load_manifest
from benchmarks.report import built_models, corpus_parser, print_table

JUDGED = ("task", "modality", "autoregressive")
LABELS = (*JUDGED, "static_shapes", "architecture")


def misses_of(hints: autoep.ModelHints, spec: Spec) -> dict[str, object]:
    """Each answer that differs from its label."""
    answers = {label: getattr(hints, label) for label in LABELS if label in spec}
    return {label: answer for label, answer in answers.items() if not _agrees(label, answer, spec)}


def _agrees(label: str, answer: object, spec: Spec) -> bool:
    if label == "task":
        return (answer or "unknown") in spec["task"]
    return bool(answer == spec[label])


def outcome_of(misses: dict[str, object]) -> str:
    answers = [misses[label] for label in JUDGED if label in misses]
    if not answers:
        return "right"
    return "unknown" if all(answer is None for answer in answers) else "wrong"


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--build", action="store_true", help="first build the models that the folder lacks")
    arguments = parser.parse_args()
    if arguments.build:
        specs = load_manifest(arguments.manifest)
        for spec in specs.values():
            build(specs, spec, arguments.dir)

    right, labelled, outcomes, rows = Counter[str](), Counter[str](), Counter[str](), []
    for spec, path in built_models(arguments):
        hints = autoep.inspect(path)
        misses = misses_of(hints, spec)
        labelled.update(label for label in LABELS if label in spec)
        right.update(label for label in LABELS if label in spec and label not in misses)
        outcomes[outcome_of(misses)] += 1
        details = "; ".join(f"{label} is {answer}, labelled {spec[label]}" for label, answer in misses.items())
        rows.append((spec["name"], hints.task, hints.architecture, hints.precision, outcome_of(misses), details))
    print_table(("Model", "Task", "Architecture", "Precision", "Outcome", "Misses"), rows)
    print_table(("Hint", "Right"), ((label, f"{right[label]} of {count}") for label, count in labelled.items()))
    counts = ((outcome, outcomes[outcome]) for outcome in ("right", "unknown", "wrong"))
    print_table(("Outcome", "Models"), ((name, f"{n} of {len(rows)} ({n / len(rows):.0%})") for name, n in counts))


if __name__ == "__main__":
    main()
