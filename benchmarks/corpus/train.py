"""Fit classical models on the data sets that scikit-learn ships, and convert them."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _random_forest() -> Any:
    from skl2onnx import to_onnx
    from sklearn.datasets import load_digits
    from sklearn.ensemble import RandomForestClassifier

    x, y = load_digits(return_X_y=True)
    return to_onnx(RandomForestClassifier(100, random_state=0).fit(x, y), x[:1].astype("float32"))


def _lightgbm() -> Any:
    from lightgbm import LGBMClassifier
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn.datasets import load_breast_cancer

    x, y = load_breast_cancer(return_X_y=True)
    model = LGBMClassifier(random_state=0, verbose=-1).fit(x, y)
    return convert_lightgbm(model, initial_types=[("input", FloatTensorType([None, x.shape[1]]))])


def _xgboost() -> Any:
    from onnxmltools import convert_xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn.datasets import load_diabetes
    from xgboost import XGBRegressor

    x, y = load_diabetes(return_X_y=True)
    model = XGBRegressor(random_state=0).fit(x, y)
    return convert_xgboost(model, initial_types=[("float_input", FloatTensorType([None, x.shape[1]]))])


def _catboost() -> Any:
    import onnx
    from catboost import CatBoostClassifier
    from sklearn.datasets import load_wine

    model = CatBoostClassifier(iterations=200, random_seed=0, verbose=False, allow_writing_files=False)
    model.fit(*load_wine(return_X_y=True))
    # CatBoost exports only to a file.
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "model.onnx")
        model.save_model(path, format="onnx")
        return onnx.load(path)


def _isolation_forest() -> Any:
    from skl2onnx import to_onnx
    from sklearn.datasets import load_breast_cancer
    from sklearn.ensemble import IsolationForest

    x, _ = load_breast_cancer(return_X_y=True)
    model = IsolationForest(random_state=0).fit(x)
    # skl2onnx refuses this model unless ai.onnx.ml is held at 3.
    return to_onnx(model, x[:1].astype("float32"), target_opset={"": 17, "ai.onnx.ml": 3})


def _column_pipeline() -> Any:
    from skl2onnx import to_onnx
    from sklearn.compose import make_column_transformer
    from sklearn.datasets import load_diabetes
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    x, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    numeric = ["age", "bmi", "bp"]
    # A string column, as most real tables have one.
    x = x[numeric].astype("float32").assign(sex=x["sex"].map({1: "a", 2: "b"}).astype(object))
    columns = make_column_transformer((StandardScaler(), numeric), (OneHotEncoder(handle_unknown="ignore"), ["sex"]))
    return to_onnx(make_pipeline(columns, LogisticRegression()).fit(x, (y > y.median()).astype(int)), x[:1])


def _mlp() -> Any:
    from skl2onnx import to_onnx
    from sklearn.datasets import load_diabetes
    from sklearn.neural_network import MLPRegressor

    x, y = load_diabetes(return_X_y=True)
    model = MLPRegressor(hidden_layer_sizes=(64, 32), max_iter=2000, random_state=0).fit(x, y / y.std())
    return to_onnx(model, x[:1].astype("float32"))


def _tfidf() -> Any:
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn import datasets
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    # scikit-learn ships no text data, so this learns which data set's description a line comes from.
    loaders = [datasets.load_iris, datasets.load_wine, datasets.load_digits, datasets.load_breast_cancer]
    rows = [(line, label) for label, load in enumerate(loaders) for line in load().DESCR.splitlines() if line.strip()]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(*zip(*rows, strict=True))
    # The default locale, en_US.UTF-8, is missing from many containers, and the model would not open there.
    options = {TfidfVectorizer: {"locale": "C"}}
    return to_onnx(model, initial_types=[("input", StringTensorType([None, 1]))], options=options)


_RECIPES: dict[str, Callable[[], Any]] = {
    "random-forest": _random_forest,
    "lightgbm": _lightgbm,
    "xgboost": _xgboost,
    "catboost": _catboost,
    "isolation-forest": _isolation_forest,
    "column-pipeline": _column_pipeline,
    "mlp": _mlp,
    "tfidf": _tfidf,
}


def train(recipe: str, target: Path) -> None:
    target.write_bytes(_RECIPES[recipe]().SerializeToString())
