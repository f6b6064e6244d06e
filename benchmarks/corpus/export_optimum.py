"""Export a Hugging Face model with Optimum's command line, as its users do."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.corpus.manifest import Spec


def from_optimum(source: Spec, target: Path, root: Path) -> None:
    # One export can write several graphs (an encoder and a decoder), so it is kept for the entries that follow.
    folder = root / ".exports" / source["repo"].replace("/", "--")
    wanted = folder / source.get("file", "model.onnx")
    if not wanted.exists():
        tool = Path(sys.executable).with_name("optimum-cli")
        command = [str(tool), "export", "onnx", "-m", source["repo"], "--task", source["task"], str(folder)]
        subprocess.run(command, check=True, capture_output=True)
    # The graph refers to its external weights by file name, so they keep theirs.
    for data in folder.glob(wanted.name + "?data"):
        shutil.move(data, target.parent / data.name)
    shutil.move(wanted, target)
