"""PyInstaller runs this while it builds an application that imports autoep."""

from typing import Any

from autoep._pyinstaller import contents

excludedimports = list(contents.ONLY_FOR_TESTS)


def hook(hook_api: Any) -> None:
    analysis = hook_api.analysis
    hook_api.add_imports(*contents.modules(analysis.excludes))
    hook_api.add_datas(contents.files(analysis.excludes))  # PyInstaller tells which of them are libraries
    # A hook named in rthooks.dat would follow the application's own run-time hooks, and a child would run those again.
    analysis.custom_runtime_hooks = [str(contents.RUN_TIME_HOOK), *analysis.custom_runtime_hooks]
