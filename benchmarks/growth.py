"""Ten times the size of a graph or a rule file, in any one way, must cost about ten times. Needs no corpus."""

import gc
import statistics
import sys
import time
import tracemalloc

from benchmarks.growth_cases import CASES, Action
from benchmarks.report import print_table, target

SMALL, LARGE = 500, 5000
ROUNDS = 3
MOST_GROWTH = 15


def seconds(action: Action) -> float:
    gc.collect()
    start = time.process_time()
    action()
    return time.process_time() - start


def peak_bytes(action: Action) -> int:
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def growth_holds() -> bool:
    rows, worst = [], 0.0
    for name, case in CASES.items():
        small, large = case(SMALL), case(LARGE)
        small()
        times = [(seconds(small), seconds(large)) for _ in range(ROUNDS)]
        in_time = statistics.median(long / short for short, long in times)
        in_memory = peak_bytes(large) / peak_bytes(small)
        worst = max(worst, in_time, in_memory)
        rows.append((name, f"{statistics.median(long for _, long in times):.2f}", f"{in_time:.1f}", f"{in_memory:.1f}"))
    print_table(("What grows", f"Seconds at {LARGE:,}", f"Time, over {SMALL}", f"Memory, over {SMALL}"), rows)
    return target(f"ten times the size costs under {MOST_GROWTH} times: at most {worst:.1f}x", worst < MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(not growth_holds())
