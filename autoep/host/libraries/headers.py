"""What a shared library imports, from its ELF or PE header."""

import os
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from autoep._support.lazy import import_late

_API_SETS = ("api-ms-", "ext-ms-")  # names that Windows resolves to no file


class Imports(NamedTuple):
    names: tuple[str, ...]
    folders: tuple[str, ...]  # where the loader looks for them, beside its usual places


@cache
def imports_of(library: Path) -> Imports:
    """Raises whatever the reader does for a file that is missing or damaged."""
    return _pe_imports(library) if library.suffix.lower() == ".dll" else _elf_imports(library)


def _elf_imports(library: Path) -> Imports:
    with library.open("rb") as file:
        segments = import_late("elftools.elf.elffile").ELFFile(file).iter_segments("PT_DYNAMIC")
        tags = [tag for segment in segments for tag in segment.iter_tags()]
    names = [tag.needed for tag in tags if tag.entry.d_tag == "DT_NEEDED"]
    run_paths = [tag.runpath for tag in tags if tag.entry.d_tag == "DT_RUNPATH"]
    paths = run_paths or [tag.rpath for tag in tags if tag.entry.d_tag == "DT_RPATH"]
    folders = [folder for path in paths for folder in path.split(":") if folder]
    origin = os.fspath(library.parent)
    return Imports(tuple(names), tuple(re.sub(r"\$ORIGIN|\$\{ORIGIN}", lambda _: origin, one) for one in folders))


def _pe_imports(library: Path) -> Imports:
    """ONNX Runtime loads a provider in the way that searches the provider's own folder first."""
    pefile = import_late("pefile")
    with pefile.PE(os.fspath(library), fast_load=True) as image:
        image.parse_data_directories(
            [pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]], import_dllnames_only=True
        )
        names = [entry.dll.decode() for entry in getattr(image, "DIRECTORY_ENTRY_IMPORT", ())]
    return Imports(
        tuple(name for name in names if not name.lower().startswith(_API_SETS)), (os.fspath(library.parent),)
    )
