"""Fit classical models on the data sets that scikit-learn ships, and convert them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any


def _random_forest() -> Any:
    from skl2onnx import to_onnx
    from sklearn.datasets import load_digits
    from sklearn.ensemble import RandomForestClassifier

    x, y = load_digits(return_X_y=True)
    return to_onnx(RandomForestClassifier(100, random_state=0).fit(x, y), x[:1].astype("float32"))


_RECIPES: dict[str, Callable[[], Any]] = {"random-forest": _random_forest}


def train(recipe: str, target: Path) -> None:
    target.write_bytes(_RECIPES[recipe]().SerializeToString())
