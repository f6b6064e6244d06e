"""Read a manifest, and turn an entry into a model's path and inputs.

Imports only NumPy, so that a benchmark can use it beside any build of ONNX Runtime, without the builder's packages.
"""

import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Spec = dict[str, Any]

MODELS = Path(__file__).with_name("models.toml")

# NumPy reads "float" as 64 bits, where ONNX means 32.
_DTYPES = {"float": "float32", "double": "float64", "string": "object"}


def load_manifest(path: str | Path) -> dict[str, Spec]:
    """The manifest's entries by name, in the file's order."""
    return {spec["name"]: spec for spec in tomllib.loads(Path(path).read_text(encoding="utf-8"))["model"]}


def model_path(root: str | Path, spec: Spec) -> Path:
    """Where the builder puts this model under `root`."""
    suffix = "ort" if spec.get("derive", {}).get("how") == "ort-format" else "onnx"
    name: str = spec["name"]
    return Path(root) / name / f"model.{suffix}"


def feeds(spec: Spec, session: Any, seed: int = 0) -> dict[str, NDArray[Any]]:
    """Inputs for one typical call of `session`: the manifest's shapes and values, random data elsewhere."""
    rng = np.random.default_rng(seed)
    made: dict[str, NDArray[Any]] = {}
    for arg in session.get_inputs():
        kind = arg.type.removeprefix("tensor(").removesuffix(")")
        dtype = np.dtype(_DTYPES.get(kind, kind))
        shape = spec.get("shapes", {}).get(arg.name) or [
            dim if isinstance(dim, int) else spec.get("dims", {}).get(dim, 1) for dim in arg.shape
        ]
        if arg.name in spec.get("values", {}):
            made[arg.name] = np.broadcast_to(np.array(spec["values"][arg.name], dtype), shape).copy()
        elif "mask" in arg.name:
            made[arg.name] = np.ones(shape, dtype)
        elif "token_type" in arg.name:
            made[arg.name] = np.zeros(shape, dtype)
        elif dtype.kind == "i":
            # Low enough to be a valid id in every vocabulary here.
            made[arg.name] = rng.integers(1, 100, shape).astype(dtype)
        else:
            made[arg.name] = np.asarray(rng.standard_normal(shape) * 0.1).astype(dtype)
    return made
