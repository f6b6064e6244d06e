"""Print the GPU code in `onnxruntime-gpu` wheels, for the table in autoep/providers/nvidia_wheels.py.

python -m tools.gpu_code 1.32.0 [VERSION ...]
"""

import struct
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

_PLATFORMS = {"linux": ["manylinux_2_28_x86_64", "manylinux_2_27_x86_64"], "windows": ["win_amd64"]}
_FAT_BINARY = b"\x50\xed\x55\xba\x01\x00\x10\x00"  # its magic number, version and the size of this header
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, architecture, flags
_PTX, _THIS_GPU_ONLY = 1, 0x100000
_USUAL_SHARE = 0.5  # code that few kernels have, such as attention for one generation, does not make a GPU work


def provider_library(version: str, platforms: list[str]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:", "-d", folder]
        tags = [f"--platform={platform}" for platform in platforms]
        subprocess.run([*download, *tags, f"onnxruntime-gpu=={version}"], check=True)
        with zipfile.ZipFile(next(Path(folder).iterdir())) as wheel:
            return wheel.read(next(name for name in wheel.namelist() if "providers_cuda" in name))


def count_code(library: bytes) -> Counter[tuple[int, str]]:
    """How many source files were compiled for each architecture."""
    counts, end = Counter[tuple[int, str]](), 0
    while (start := library.find(_FAT_BINARY, end)) >= 0:
        position = start + 16
        end = position + int.from_bytes(library[start + 8 : position], "little")
        while position < end:
            kind, header_size, payload_size, architecture, flags = _ENTRY.unpack_from(library, position)
            counts[architecture, "+" if kind == _PTX else "a" if flags & _THIS_GPU_ONLY else ""] += 1
            position += header_size + payload_size
    return counts


def main() -> None:
    for version in sys.argv[1:] or sys.exit(__doc__):
        for system, platforms in _PLATFORMS.items():
            counts = count_code(provider_library(version, platforms))
            usual = sorted(counts.values())[len(counts) // 2] * _USUAL_SHARE
            code = [f"{number / 10}{mark}" for (number, mark), count in sorted(counts.items()) if count >= usual]
            sys.stdout.write(f"{system} {version}: {' '.join(code)}\n")


if __name__ == "__main__":
    main()
