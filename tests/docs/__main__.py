"""Rewrite the output in each `console` block that no longer matches. Read `git diff` afterwards."""

import os
from tempfile import TemporaryDirectory

from tests.docs.pages import all_pages
from tests.docs.running import refreshed

for name in [name for name in os.environ if name.startswith("AUTOEP_")]:  # the output would mention them
    del os.environ[name]

with TemporaryDirectory() as cache:
    os.environ.update(XDG_CACHE_HOME=cache, WIN_PD_OVERRIDE_LOCAL_APPDATA=cache)
    for page in all_pages():
        if (text := refreshed(page)) != page.text:
            page.path.write_text(text, "utf-8", newline="\n")
