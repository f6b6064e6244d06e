"""Rewrite the golden files. Read `git diff tests/golden` afterwards: a changed plan is a change for users."""

from tests.golden.cases import CASES
from tests.golden.render import golden_file, render

for name in CASES:
    golden_file(name).write_text(render(name), "utf-8", newline="\n")
