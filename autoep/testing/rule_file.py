"""A user's rule file, read more strictly than `select` does: with its examples, and its operators' names."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from autoep._support.files import StrPath, read_toml
from autoep._support.structuring import Mistakes
from autoep._support.text import printable
from autoep.rulebook.loader import Rules, load_rules, refuse_mistakes
from autoep.rulebook.operator_names import doubted_operators
from autoep.rulebook.rule import Rule
from autoep.testing.examples import Example, read_example


class RuleFile(NamedTuple):
    table: Rules  # the shipped rules, with the file laid over them
    own: list[Rule]
    switched_off: list[Rule]
    examples: list[Example]
    warnings: list[str]


def read_rule_file(path: StrPath) -> RuleFile:
    table, examples, warnings = load_rules(path), list[Example](), list[str]()
    own, in_force = [rule for rule in table if rule.source], {rule.id for rule in table}

    def misspelt_operators() -> Iterator[str]:
        for doubt in doubted_operators(own):
            if doubt.is_mistake:
                yield doubt.text
            else:
                warnings.append(doubt.text)

    refuse_mistakes(path, chain(misspelt_operators(), read_examples_into(examples, path, table)))
    return RuleFile(table, own, [rule for rule in load_rules() if rule.id not in in_force], examples, warnings)


def read_examples_into(examples: list[Example], path: StrPath, rules: Rules) -> Iterator[str]:
    """Add the file's examples to `examples`, and yield each mistake."""
    tables = read_toml(path, "rule file").get("example", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        yield "start each example with [[example]], in double brackets."
        return
    for number, table in enumerate(tables, 1):
        name = table["name"] if table.get("name") and isinstance(table["name"], str) else f"number {number}"
        try:
            examples.append(read_example(table, name, path, rules))
        except Mistakes as error:
            yield from (f"example {printable(name)}: {line}" for line in error.lines())
        except RecursionError:  # dotted keys nest without limit
            yield f"example {printable(name)}: its keys nest too deeply."
