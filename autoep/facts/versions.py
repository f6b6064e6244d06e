"""Versions of runtimes, systems and devices, compared number by number."""

import re


def version_key(text: str) -> tuple[int, ...]:
    """`1.9` sorts before `1.21`, which equals `1.21.0`. Suffixes (`6.1.0-18-amd64`, `1.22.2.post3`) are ignored."""
    match = re.match(r"\d{1,9}(\.\d{1,9})*", text)
    if match is None:
        raise ValueError(f'expected a version such as "1.21", got {text[:40]!r}.')
    numbers = [int(number) for number in match[0].split(".")]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return tuple(numbers)
