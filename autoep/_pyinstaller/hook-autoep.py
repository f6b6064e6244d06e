"""PyInstaller runs this while it builds an application that imports autoep."""

import os
import sys
from pathlib import Path
from typing import Any

from autoep._pyinstaller import contents

excludedimports = list(contents.ONLY_FOR_TESTS)


def hook(hook_api: Any) -> None:
    analysis = hook_api.analysis
    files = contents.files(analysis.excludes)
    hook_api.add_imports(*contents.modules(analysis.excludes))
    hook_api.add_datas(files)  # PyInstaller tells which of them are libraries
    # A hook named in rthooks.dat would follow the application's own run-time hooks, and a child would run those again.
    analysis.custom_runtime_hooks = [str(contents.RUN_TIME_HOOK), *analysis.custom_runtime_hooks]
    if "onnxruntime" not in analysis.excludes:
        _prefer(contents.vendors_libraries(analysis.excludes))
    if sys.platform == "linux":
        # Loaded through a link in the top folder, OpenVINO and cuDNN would look for their other parts there.
        for folder in {"onnxruntime/capi", *(folder for _, folder in files)}:
            hook_api.add_bindepend_symlink_suppression_pattern(f"{folder}/*")


def _prefer(libraries: list[Path]) -> None:
    """Otherwise the build machine's own CUDA would be collected too, and the application would load parts of each."""
    variable = "PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH"  # by which PyInstaller resolves dependencies
    for folder in sorted({library.parent for library in libraries}):
        os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))
