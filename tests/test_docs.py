"""The docs' examples run, and their references are complete."""

import re
from pathlib import Path

import attrs
import pytest
from click.testing import CliRunner

import autoep
from autoep import providers
from autoep.cli import main
from autoep.facts.tasks import MODALITY_OF
from autoep.host.lookup import described_names
from autoep.providers.targets import GROUPS, target_names
from autoep.rulebook.tables import RuleTable
from autoep.rulebook.vocabulary import FACTS
from tests.support.graphs import encoder

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
CONFIGS = [getattr(providers, name) for name in providers.__all__ if name != "from_dict"]


def blocks(language):
    return [block for text in PAGES.values() for block in re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)]


@pytest.fixture
def _beside_the_example(tmp_path, monkeypatch, save):
    save(encoder())  # it stands in for the model that the README downloads, and has the same inputs
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(main, ["example"]).exit_code == 0


@pytest.mark.usefixtures("_beside_the_example")
def test_the_examples_run_and_print_what_the_docs_show(save):
    assert all(map(blocks, ("python", "toml", "console")))
    for code in blocks("python"):
        exec(code, {})
    for text in blocks("toml"):
        assert any(rule.source for rule in autoep.load_rules(save(text, "rules.toml")))
    for command, _, output in (block.partition("\n") for block in blocks("console")):
        assert CliRunner().invoke(main, command.split()[2:]).stdout == output


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("rules.md", [*FACTS, *attrs.fields_dict(RuleTable), *GROUPS]),
        ("hints.md", [*attrs.fields_dict(autoep.ModelHints), *MODALITY_OF]),
        ("providers.md", [*target_names(), *(f.name for c in CONFIGS for f in attrs.fields(c))]),
        ("hosts.md", described_names()),
        ("cli.md", autoep.select(autoep.ModelHints(), host="linux-cpu").to_dict()),
        ("api.md", set(autoep.__all__) - {"__version__", "providers"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_name_is_documented(page, names):
    assert [name for name in names if f"`{name}`" not in PAGES[page]] == []
