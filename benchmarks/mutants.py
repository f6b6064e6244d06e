"""Break the engine and the table in a copy of the tree, one way at a time, and see the property tests fail."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.report import print_table, target

ROOT = Path(__file__).parent.parent
LAWS, TABLE = "tests/test_laws.py::test_", "tests/test_rule_table.py::test_"
FIRES = TABLE + "every_rule_fires_for_some_input_and_changes_its_plan"
FULL_HOST = LAWS + "2_on_a_host_with_every_provider_any_chain_that_a_rule_asks_for_is_made_legal"
SELECTION = "autoep/selection/"

# The fault, the file, the text to replace and its replacement, and the test that must notice.
MUTANTS = [
    (
        "an emulator is chosen unasked",
        SELECTION + "ranking.py",
        " or is_emulated(member.target, now.host)",
        "",
        LAWS + "1_every_chain_names_a_provider_once_and_ends_with_the_cpu",
    ),
    (
        "chains are not checked",
        SELECTION + "ranking.py",
        "all(may_chain(name.kind, each.target.kind) for each in chain)",
        "True",
        FULL_HOST,
    ),
    (
        "a cache option reaches an ORT that is too old",
        SELECTION + "caching.py",
        " and not too_new",
        "",
        FULL_HOST,
    ),
    (
        "TensorRT's booleans are digits",
        "autoep/providers/tensorrt.py",
        '("False", "True")',
        '("0", "1")',
        LAWS + "2_only_usable_providers_with_options_that_this_ort_parses",
    ),
    (
        "rules keep their file order",
        SELECTION + "decide.py",
        "sorted(rules, key=lambda rule: rule.id)",
        "list(rules)",
        LAWS + "3_the_order_of_rules_does_not_matter",
    ),
    (
        "exclusions are ignored",
        SELECTION + "ranking.py",
        "by_caller or bool(member.exclusions)",
        "by_caller",
        LAWS + "4_exclusion_beats_score_and_scores_descend",
    ),
    (
        "the precision level is ignored",
        SELECTION + "members.py",
        "*too_low(lowerings, given, now),",
        "",
        LAWS + "6_full_lowers_nothing",
    ),
    (
        "a rule can never fire",
        "rules/accelerators.toml",
        "{ above = 3, at_most = 10 }",
        "{ above = 10, at_most = 3 }",
        FIRES + "[fit.several-partitions]",
    ),
    (
        "a rule changes nothing",
        "rules/amd.toml",
        "options.migraphx_fp16_enable = true",
        "",
        FIRES + "[amd.migraphx-fp16]",
    ),
    ("two rules tie", "rules/apple.toml", "priority = 1\n", "", TABLE + "no_two_rules_tie_on_an_option"),
]


def is_caught(file: str, old: str, new: str, test: str) -> bool:
    with tempfile.TemporaryDirectory() as copy:
        for folder in ("autoep", "rules", "tests"):
            shutil.copytree(ROOT / folder, Path(copy, folder))
        text = (ROOT / file).read_text("utf-8")
        if old not in text:
            raise SystemExit(f"{file} no longer holds {old!r}. Update this mutant.")
        Path(copy, file).write_text(text.replace(old, new, 1), "utf-8")
        command = [sys.executable, "-m", "pytest", "-q", "--hypothesis-profile", "unshrunk", test]
        return subprocess.run(command, cwd=copy, capture_output=True).returncode == 1


def main() -> int:
    caught = [is_caught(*mutant[1:]) for mutant in MUTANTS]
    print_table(
        ("Fault", "Caught"), ((each[0], "yes" if ok else "NO") for each, ok in zip(MUTANTS, caught, strict=True))
    )
    return not target(f"faults caught: {sum(caught)} of {len(caught)}", all(caught))


if __name__ == "__main__":
    sys.exit(main())
