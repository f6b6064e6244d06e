"""Rewrite the output in each `console` block that no longer matches. Read `git diff` afterwards."""

import os
from contextlib import chdir
from tempfile import TemporaryDirectory

from tests.docs.pages import all_pages
from tests.docs.running import lay_out_models, matches, run_blocks, transcript


def refreshed(page):
    text, blocks = page.text, [block for block in page.blocks if not block.mark]
    for index, block in reversed(list(enumerate(blocks))):  # from the end, so that the other spans hold
        if block.language == "console":
            with TemporaryDirectory() as folder, chdir(folder):
                os.environ["AUTOEP_CACHE_DIR"] = os.path.join(folder, "cache")
                lay_out_models()
                run_blocks([earlier for earlier in blocks[:index] if earlier.language != "console"])
                actual = transcript(block)
            if not matches(block.code, actual):
                text = text[: block.span[0]] + actual + text[block.span[1] :]
    return text


for page in all_pages():
    if (text := refreshed(page)) != page.text:
        page.path.write_text(text, "utf-8", newline="\n")
