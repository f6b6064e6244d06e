"""Fuzz what autoep reads: any input must give a result or an `AutoEPError`. Needs atheris, and is not part of CI.

python -m benchmarks.fuzz KIND DIR -max_total_time=900 -rss_limit_mb=2048 -timeout=10

KIND is `model`, or a stored file: `plan`, `host` or `rules`. A stored file is a real one with up to four values
edited, and what loads is also explained and opened with `session`. DIR keeps the inputs; for `model` it is seeded with
the tests' models, less their weights. Further arguments go to libFuzzer.
"""

import contextlib
import importlib
import json
import logging
import os
import pkgutil
import sys
import tempfile
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import atheris

with atheris.instrument_imports(include=["autoep"]):
    import autoep

    for module in pkgutil.walk_packages(autoep.__path__, "autoep."):  # now, since autoep imports most of itself late
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)

import onnx
import onnxruntime

from tests.support import edits, graphs, odd_files

LARGEST_SEED = 16_000
MOST_EDITS = 4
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


def one_model(data: bytes) -> None:
    try:
        plan = autoep.select(data, host=HOSTS[len(data) % len(HOSTS)])
    except autoep.AutoEPError:
        return
    assert plan.explain(verbose=True).replace("\n", "").isprintable()
    json.dumps(plan.to_dict(), allow_nan=False)


def one_stored_file(kind: str, folder: str, data: bytes) -> None:
    provider = atheris.FuzzedDataProvider(data)

    def choose(values: Sequence[Any]) -> Any:
        if values is edits.ODD_VALUES and provider.ConsumeBool():
            return provider.ConsumeUnicodeNoSurrogates(provider.ConsumeIntInRange(1, 24))
        return values[provider.ConsumeIntInRange(0, len(values) - 1)]

    stored = choose(edits.originals()[kind])
    for _ in range(provider.ConsumeIntInRange(1, MOST_EDITS)):
        stored = edits.edited(stored, choose)
    with contextlib.suppress(autoep.AutoEPError):
        edits.use(kind, stored, folder)


def main() -> None:
    program, kind, inputs, *flags = sys.argv
    folder = Path(inputs).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    logging.getLogger("autoep").disabled = True
    warnings.simplefilter("ignore")
    if kind == "model":
        write_seeds(folder)
        test = one_model
    else:
        scratch = tempfile.mkdtemp()
        flags.append(f"-artifact_prefix={os.getcwd()}{os.sep}")
        os.chdir(scratch)  # an edited path may be a relative one
        test = partial(one_stored_file, kind, scratch)
    atheris.Setup([program, str(folder), *flags], test)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
