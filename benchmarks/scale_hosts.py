"""The CPU time and peak memory of `select` at 200,000 nodes, on accelerator hosts. Needs Linux, and no corpus."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.report import print_table, target
from benchmarks.scale import measure
from tests.support.graphs import cut_by, parse

HOSTS = ["linux-cuda", "snapdragon-x", "windows-rtx"]
LEAST_GAIN, MOST_MB = 3, 300


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, metavar="DIR", help="another checkout, to run in turn with this one")
    parser.add_argument("--hosts", nargs="+", default=HOSTS, metavar="HOST")
    parser.add_argument("--nodes", type=int, default=200_000)
    return parser.parse_args()


def with_own_weights(nodes: int) -> onnx.ModelProto:
    """Convolutions and scalings in turn, each with 128 weights that no other node has."""
    weights = np.random.default_rng(0).standard_normal((nodes, 128), np.float32)
    body = " ".join(f"h{i + 1} = {'Mul' if i % 2 else 'Conv<group=128>'}(h{i}, w{i})" for i in range(nodes))
    stored = {f"w{i}": row if i % 2 else row.reshape(128, 1, 1, 1) for i, row in enumerate(weights)}
    return parse(f"(float[1,128,128,128] h0) => (float[1,128,128,128] h{nodes}) {{ {body} }}", **stored)


def main() -> int:
    arguments = parse_arguments()
    graphs = {"one shared weight": lambda nodes: cut_by("Relu", nodes // 3), "a weight for each node": with_own_weights}
    rows, gains, peaks = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        for name, build in graphs.items():
            path.write_bytes(build(arguments.nodes).SerializeToString())
            for host in arguments.hosts:
                action = f"autoep.select({str(path)!r}, host={host!r})"
                seconds, peak = measure(action)
                row = [name, host, f"{seconds:.1f}", f"{peak:.0f}"]
                peaks.append(peak)
                if arguments.baseline:
                    before, peak_before = measure(action, arguments.baseline)
                    gains.append(before / seconds)
                    row += [f"{before:.1f}", f"{peak_before:.0f}", f"{gains[-1]:.1f}x"]
                rows.append(row)
    compared = ("Baseline, s", "Baseline, MB", "Faster") if gains else ()
    print_table((f"{arguments.nodes:,} nodes", "Host", "Seconds", "Peak growth, MB", *compared), rows)
    met = [target(f"peak memory grows by under {MOST_MB} MB: at most {max(peaks):.0f}", max(peaks) < MOST_MB)]
    if gains:
        text = f"{LEAST_GAIN} times faster than the baseline: {min(gains):.1f}x to {max(gains):.1f}x"
        met.append(target(text, min(gains) >= LEAST_GAIN))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
