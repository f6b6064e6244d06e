"""Open each corpus model with its plan on this machine, run one call, and show what other hosts would get."""

import sys
import tempfile

import onnxruntime

import autoep
from benchmarks.corpus.manifest import feeds
from benchmarks.report import corpus_from_arguments, print_table, target

HOSTS = ("apple-m2", "linux-tensorrt")


def main() -> int:
    onnxruntime.set_default_logger_severity(3)
    rows, ran = [], 0
    for spec, path in corpus_from_arguments(__doc__):
        plan = autoep.select(path)
        session = onnxruntime.InferenceSession(path, plan.session_options(), providers=plan)
        ran += bool(session.run(None, feeds(spec, session))) and session.get_providers() == plan.names
        with tempfile.TemporaryDirectory() as cache:
            plans = [plan, *(autoep.select(path, host=host, cache_dir=cache) for host in HOSTS)]
            rows.append((spec["name"], *(", ".join(each.to_dict()["targets"]) for each in plans)))
    print_table(("Model", "This machine", *(f"{host}, with a cache" for host in HOSTS)), rows)
    return not target(f"ran on the planned providers: {ran} of {len(rows)}", ran == len(rows))


if __name__ == "__main__":
    sys.exit(main())
