"""Cache folders: changed weights must never meet an old engine."""

import hashlib
import os
import time

import attrs
import onnx
import pytest

import autoep
from autoep.host.lookup import find_host
from tests.support.graphs import cnn


@pytest.fixture
def folder_for(tmp_path):
    def folder(model, **arguments):
        plan = autoep.select(model, **{"host": "apple-m2", "cache_dir": tmp_path / "a" / "cache", **arguments})
        return plan[0][1]["ModelCacheDirectory"]

    return folder


def retrained():
    model = cnn()
    weights = model.graph.initializer[1]
    weights.raw_data = weights.raw_data[:-4] + bytes(4)
    return model


def save_external(model, path):
    path.with_name("weights.bin").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")


@pytest.mark.parametrize("write", [onnx.save, save_external])
def test_one_changed_weight_changes_the_folder_even_with_the_same_size_and_time(write, folder_for, tmp_path):
    path = tmp_path / "model.onnx"
    write(cnn(), path)
    times = {file: file.stat() for file in tmp_path.iterdir()}
    before = folder_for(path)
    assert folder_for(path) == before
    write(retrained(), path)
    for file, status in times.items():
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert folder_for(path) != before


@pytest.mark.parametrize("form", [lambda model: model, lambda model: model.SerializeToString()], ids=["proto", "bytes"])
def test_a_model_in_memory_is_keyed_on_its_weights(folder_for, form):
    assert folder_for(form(cnn())) == folder_for(form(cnn())) != folder_for(form(retrained()))


def test_the_runtime_the_options_and_the_pins_are_in_the_key(folder_for):
    model, older = cnn("n,3,64,64"), attrs.evolve(find_host("apple-m2"), ort_version="1.31.0")
    changes = [{}, {"host": older}, {"provider": "coreml-gpu"}, {"shapes": {"n": 2}}]
    assert len({folder_for(model, **{"shapes": {"n": 1}, **change}) for change in changes}) == len(changes)


def test_a_file_is_hashed_once(folder_for, save, monkeypatch):
    path = save(cnn())
    time.sleep(0.05)  # a note from the same clock tick as the file is not trusted
    first = folder_for(path)
    monkeypatch.setattr(hashlib, "file_digest", lambda *_: pytest.fail("hashed again"))
    assert folder_for(path) == first
    assert os.path.isdir(os.path.dirname(first))


def test_hints_cannot_key_a_cache_and_the_plan_says_so(tmp_path):
    plan = autoep.select(autoep.ModelHints(modality="vision"), host="apple-m2", cache_dir=tmp_path)
    assert "its own cache_dir" in plan.to_dict()["notes"][0]


def test_a_cache_folder_that_cannot_be_made_is_one_error(save):
    with pytest.raises(autoep.AutoEPError, match="cannot make the cache folder"):
        autoep.select(cnn(), cache_dir=save("", "a-file") / "below")
