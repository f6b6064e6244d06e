"""Fuzz the inspector: any bytes must give hints or an `AutoEPError`. Needs atheris, and is not part of CI.

python -m benchmarks.fuzz DIR -max_total_time=900 -rss_limit_mb=2048 -timeout=10

DIR is seeded with the tests' models, less their weights. Further arguments go to libFuzzer.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["autoep"]):
    import autoep.analysis.derived
    import autoep.report.explanation

    import autoep
    import autoep.analysis.placement.predictor
    import autoep.graph.reading.diagnosis
    import autoep.graph.reading.ort_file

import onnx
import onnxruntime

from tests.support import graphs, odd_files

LARGEST_SEED = 16_000
HOSTS = ("apple-m2", "linux-tensorrt", "android", "intel-core-ultra")


def write_seeds(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        cases = odd_files.Folder(Path(scratch))
        for group in odd_files.SMALL_GROUPS:
            group(cases)
        for name, model in (("cnn", graphs.cnn(width=2)), ("encoder", graphs.encoder())):
            cases.good(f"{name}.onnx", model, {})
        for number, name in enumerate(name for name, wanted in cases.expected.items() if "hints" in wanted):
            options = onnxruntime.SessionOptions()
            options.optimized_model_filepath, options.log_severity_level = str(folder / f"{number}.ort"), 4
            with contextlib.suppress(Exception):  # ORT refuses many odd files
                onnxruntime.InferenceSession(cases.path(name), options)
            model = onnx.load(cases.path(name), load_external_data=False)
            for tensor in model.graph.initializer:
                tensor.raw_data = tensor.raw_data[:32]
            (folder / f"{number}.onnx").write_bytes(model.SerializeToString())
    for seed in folder.iterdir():
        if seed.stat().st_size > LARGEST_SEED:
            seed.unlink()


def one_input(data: bytes) -> None:
    try:
        plan = autoep.select(data, host=HOSTS[len(data) % len(HOSTS)])
    except autoep.AutoEPError:
        return
    assert plan.explain(verbose=True).replace("\n", "").isprintable()
    json.dumps(plan.to_dict(), allow_nan=False)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    write_seeds(Path(sys.argv[1]))
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
