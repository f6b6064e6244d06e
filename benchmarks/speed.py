"""The cost of `select` beside `onnx.load` and ONNX Runtime's own session creation, interleaved in one run."""

import compileall
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime

import autoep
from benchmarks.report import corpus_from_arguments, print_table, target

ROUNDS = 5
IMPORT_ROUNDS = 21
LARGE_MB = 50
TIMED_IMPORT = "import sys, time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
FIRST_SELECT = "import autoep; autoep.select(sys.argv[1]); assert 'onnx' not in sys.modules"


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def warm_times(path: Path) -> dict[str, float]:
    """Medians. autoep remembers nothing about a model between calls: warm means imported, with the file in memory."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    actions: dict[str, Callable[[], object]] = {
        "select": lambda: autoep.select(path),
        "select for a Mac": lambda: autoep.select(path, host="apple-m2"),
        "inspect": lambda: autoep.inspect(path),
        "onnx.load": lambda: path.suffix == ".onnx" and onnx.load(path),
        "ORT session": lambda: onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]),
    }
    rounds = [{name: seconds(action) for name, action in actions.items()} for _ in range(ROUNDS + 1)][1:]
    return {name: statistics.median(times[name] for times in rounds) for name in actions}


def cold_times(path: Path) -> tuple[float, float]:
    compileall.compile_dir(Path(autoep.__file__).parent, quiet=1)  # as pip does for a wheel, and has for ORT

    def run(code: str) -> float:
        return float(subprocess.check_output([sys.executable, "-c", TIMED_IMPORT.format(code), path]))

    ours, theirs = zip(*((run(FIRST_SELECT), run("import onnxruntime")) for _ in range(IMPORT_ROUNDS)), strict=True)
    return statistics.median(ours), statistics.median(theirs)


def main() -> int:
    models = corpus_from_arguments(__doc__)
    rows, shares, large = [], {}, []
    for spec, path in models:
        times, size = warm_times(path), autoep.inspect(path).size_mb or 0
        shares[spec["name"]] = share = times["select"] / times["ORT session"]
        if size > LARGE_MB:
            large.append(share)
        rows.append((spec["name"], f"{size:.0f}", *(f"{time * 1000:.1f}" for time in times.values()), f"{share:.1%}"))
    print_table(("Model", "MB", *(f"{name}, ms" for name in times), "select / session"), rows)
    worst = max(shares, key=shares.__getitem__)
    median, (ours, theirs) = statistics.median(large), cold_times(models[0][1])
    results = [
        target(f"no select costs as much as the session: at most {shares[worst]:.0%}, on {worst}", shares[worst] < 1),
        target(f"select within 6% of session creation, median above {LARGE_MB} MB: {median:.1%}", median <= 0.06),
        target(
            f"import and first select ({models[0][0]['name']}) within 1.25 times import onnxruntime: "
            f"{ours * 1000:.0f} ms to {theirs * 1000:.0f} ms, {ours / theirs:.2f}x",
            ours <= 1.25 * theirs,
        ),
    ]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
