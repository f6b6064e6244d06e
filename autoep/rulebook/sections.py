"""The `[[example]]` tables in a rule file's text, found without parsing it. So check that a result still parses."""

import re
from collections.abc import Callable

_HEADERS = ("[[example]]", "[example.", "[[example.")
_MARK = "#autoep-example#"


def without_examples(text: str) -> str:
    """Examples would cost `select` time to parse."""
    return _with_each_example(text, lambda section: "")


def examples_as_comments(text: str) -> str:
    """tomlkit gathers tables of one name, which would part examples from their rules. It leaves comments in place."""
    return _with_each_example(text, lambda section: "".join(_MARK + line for line in re.findall(".*\n|.+", section)))


def examples_restored(text: str) -> str:
    return re.sub(f"(?m)^[ \t]*{_MARK}", "", text)


def _with_each_example(text: str, change: Callable[[str], str]) -> str:
    if "[[example]]" not in text or '"""' in text or "'''" in text:  # a line of a long string may look like a header
        return text
    sections = re.split(r"(?m)^(?=[ \t]*\[)", text)
    return "".join(change(section) if section.lstrip().startswith(_HEADERS) else section for section in sections)
