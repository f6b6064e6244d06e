"""Score the derived hints against a manifest's labels."""

from collections import Counter

import autoep
from benchmarks.report import corpus_from_arguments, print_table

LABELS = ("task", "modality", "static_shapes", "autoregressive", "architecture")


def main() -> None:
    right, labelled, rows = Counter[str](), Counter[str](), []
    for spec, path in corpus_from_arguments(__doc__):
        hints, misses = autoep.inspect(path), {}
        for label in filter(spec.__contains__, LABELS):
            answer = getattr(hints, label)
            if ((answer or "unknown") not in spec[label]) if label == "task" else answer != spec[label]:
                misses[label] = f"{label} is {answer}, labelled {spec[label]}"
            labelled[label] += 1
            right[label] += label not in misses
        labelled.update(["task and modality", "no wrong task"])
        right["task and modality"] += not {"task", "modality"} & set(misses)
        right["no wrong task"] += "task" not in misses or hints.task is None
        rows.append((spec["name"], hints.task, hints.architecture, hints.precision, "; ".join(misses.values())))
    print_table(("Model", "Task", "Architecture", "Precision", "Misses"), rows)
    print_table(("Hint", "Right"), ((label, f"{right[label]} of {count}") for label, count in labelled.items()))


if __name__ == "__main__":
    main()
