"""Ask autoep about each published timing, on a like model and host, and score its pick beside three baselines."""

import math
import statistics
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import attrs
import onnxruntime

import autoep
from autoep.facts.host import Host, ProviderStatus
from autoep.host.lookup import find_host
from autoep.providers.specs import SPECS
from autoep.providers.targets import Target
from autoep.selection.availability import devices_for, usable_targets
from benchmarks.report import corpus_from_arguments, print_table, target

Row = dict[str, Any]

NEAR = 1.10
ROWS: list[Row] = tomllib.loads(Path(__file__).with_name("published.toml").read_text("utf-8"))["result"]


def like_host(row: Row) -> Host:
    """The described host, with just the providers and the device that the row timed."""
    host, device = find_host(row["like"]["host"]), row["like"].get("device")
    reaches = {kind: (device,) for kind in ("openvino", "qnn") if device}
    providers = (
        ProviderStatus(SPECS[kind].ort_name, reaches=reaches.get(kind)) for kind in {"cpu": 0, **row["values"]}
    )
    return attrs.evolve(host, providers=tuple(providers))


def autoep_pick(row: Row, host: Host, path: Path, cache: str) -> str:
    """With a cache, since the rows time a warm session."""
    shapes = {
        name: autoep.Range(*map(int, size.split(":"))) if isinstance(size, str) else size
        for name, size in row["like"].get("shapes", {}).items()
    }
    return autoep.select(path, host=host, shapes=shapes, cache_dir=cache).to_dict()["providers"][0]["provider"]


def first_available(row: Row) -> str:
    order = onnxruntime.get_all_providers()
    return min(row["values"], key=lambda kind: order.index(SPECS[kind].ort_name))


def max_performance(host: Host) -> str:
    """ORT's policy: a GPU, discrete first, then its maker's own provider, then by name. Else a CPU, likewise."""

    def place(leaf: Target) -> tuple[bool, bool, bool, bool, str]:
        integrated = all(device.integrated for device in devices_for(leaf, host))
        return leaf.hardware != "gpu", integrated, leaf.spec.vendor is None, leaf.kind == "cpu", leaf.spec.ort_name

    return min((leaf for leaf in usable_targets(host) if leaf.hardware in ("gpu", "cpu")), key=place).kind


def slowdown(row: Row, pick: str) -> float:
    """A pick that the row did not time counts as its slowest figure, which flatters that pick."""
    times = {kind: value if row["unit"] == "ms" else 1 / value for kind, value in row["values"].items()}
    return times.get(pick, max(times.values())) / min(times.values())


def main() -> int:
    paths = {spec["name"]: path for spec, path in corpus_from_arguments(__doc__)}
    rows = [row for row in ROWS if row.get("like", {}).get("model") in paths]
    with tempfile.TemporaryDirectory() as cache:
        picks = {
            "autoep": [autoep_pick(row, like_host(row), paths[row["like"]["model"]], cache) for row in rows],
            "always the CPU": ["cpu"] * len(rows),
            "first available": list(map(first_available, rows)),
            "ORT's MAX_PERFORMANCE": [max_performance(like_host(row)) for row in rows],
        }
    ratios = {name: list(map(slowdown, rows, chosen)) for name, chosen in picks.items()}
    hits = {
        name: sum(
            ratio <= NEAR and pick in row["values"] for row, pick, ratio in zip(rows, picks[name], each, strict=True)
        )
        for name, each in ratios.items()
    }
    print_table(
        ("Strategy", "Within 10% of the best", "Slowdown, geometric mean", "Worst"),
        (
            (name, f"{hits[name]} of {len(rows)}", f"{statistics.geometric_mean(each):.2f}", f"{max(each):.1f}")
            for name, each in ratios.items()
        ),
    )
    print_table(
        ("Missed", "Published on", "Stand-in", "autoep picks", "Slowdown"),
        (
            (f"{row['id']}: {row['model']}", row["host"], row["like"]["model"], pick, f"{ratio:.2f}")
            for row, pick, ratio in zip(rows, picks["autoep"], ratios["autoep"], strict=True)
            if ratio > NEAR or pick not in row["values"]
        ),
    )
    print(
        f"{len(ROWS) - len(rows)} of {len(ROWS)} rows have no like model. The rules were written from these same rows."
    )
    met = hits["autoep"] >= math.ceil(0.9 * len(rows))
    return not target(f"90% of picks within 10% of the best: {hits['autoep'] / len(rows):.0%}", met)


if __name__ == "__main__":
    sys.exit(main())
