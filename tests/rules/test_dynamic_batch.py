"""Which models with a dynamic axis get Core ML from a bare call. That plan has no fallback when a run fails."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import autoep
from autoep import ModelHints, Range
from tests.support.chains import ANE, CPU, GPU, coreml, ranked
from tests.support.graphs import cnn, encoder, ints, parse, weight

BATCH = "n,3,64,64"
ON_THE_NEURAL_ENGINE = [coreml("NeuralNetwork", "CPUAndNeuralEngine", RequireStaticInputShapes="0"), CPU]


def with_middle(middle, *, result="n,192,16,16", more_outputs="", **weights):
    """`middle` turns `b` into `c`, between two convolutions."""
    text = f"""(float[{BATCH}] x) => (float[{result}] y{more_outputs}) {{
        a = Conv<strides=[4,4]>(x, k0) b = Relu(a) {middle} y = Conv<pads=[1,1,1,1]>(c, k1) }}"""
    return parse(text, k0=weight(192, 3, 4, 4), k1=weight(192, 192, 3, 3), **weights)


def declaring(model, name, shape):
    model.graph.value_info.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    return model


def reshaped(times):
    steps = " ".join(f"r{n} = Reshape(s{n}, same) s{n + 1} = Sigmoid(r{n})" for n in range(times))
    return with_middle(f"s0 = Sigmoid(b) {steps} c = Relu(s{times})", same=ints(-1, 192, 16, 16))


def resized(by, times):
    steps = " ".join(f"r{n} = Resize<{ASYMMETRIC}>(s{n}, {by}) s{n + 1} = Sigmoid(r{n})" for n in range(times))
    constants = {"scales": np.ones(4, np.float32), "sizes": ints(1, 192, 16, 16)}
    return with_middle(f"s0 = Sigmoid(b) {steps} c = Relu(s{times})", result="?,192,16,16", **constants)


ASYMMETRIC = 'mode="linear", coordinate_transformation_mode="asymmetric"'
PLAIN = "c = Relu(b)"
ATTENDING = "t = Transpose<perm=[0,1,3,2]>(b) s = MatMul(b, t) p = Softmax(s) c = MatMul(p, b)"
BRANCHES = ", ".join(f"{n}_branch = {n} () => (float[] {n}1) {{ {n}1 = Relu(b) }}" for n in ("then", "else"))

SAFE = {
    "a named batch": cnn(BATCH),
    "an unnamed batch": cnn("?,3,64,64"),
    "a batch of -1": cnn("-1,3,64,64"),
    "truthful value_info": declaring(with_middle(PLAIN), "b", ["n", 192, 16, 16]),
    "two partitions": reshaped(1),
    "resizing by scales": resized(", scales", 3),
}
UNSAFE = {
    "a dynamic image": cnn("n,3,h,w"),
    "a dynamic width": cnn("1,3,64,w"),
    "dynamic channels": cnn("n,c,64,64"),
    "a transformer": encoder("n,128"),
    "fp16": cnn(BATCH, kind="float16", width=256),
    "an output of a fixed batch": with_middle(PLAIN, result="1,192,16,16"),
    "one output of two fixed": with_middle(PLAIN, more_outputs=", float[1,192,16,16] b"),
    "value_info of a fixed batch": declaring(with_middle(PLAIN), "b", [1, 192, 16, 16]),
    "NonZero": with_middle(f"{PLAIN} z = NonZero(b)", more_outputs=", int64[4,?] z"),
    "attention": with_middle(ATTENDING),
    "GridSample": with_middle(
        "g = Slice(b, zero, two, last) c = GridSample(b, g)", zero=ints(0), two=ints(2), last=ints(3)
    ),
    "ScatterND": with_middle("c = ScatterND(b, at, new)", at=ints([0, 0]), new=weight(1, 16, 16)),
    "control flow": with_middle(f"c = If<{BRANCHES}>(flag)", flag=np.array(True)),
    "three partitions": reshaped(2),
}


@pytest.mark.parametrize("name", SAFE)
def test_a_plain_cnn_with_only_a_dynamic_batch_gets_the_neural_engine_and_no_other_variant(name):
    assert ranked(SAFE[name], "apple-m2") == [ON_THE_NEURAL_ENGINE, [CPU]]
    assert autoep.select(SAFE[name], host="apple-m2").to_dict()["session_options"] == {}


@pytest.mark.parametrize("name", UNSAFE)
def test_each_trait_that_has_failed_keeps_it_on_the_cpu(name):
    assert ranked(UNSAFE[name], "apple-m2") == [[CPU]]


@pytest.mark.parametrize(
    "arguments",
    [
        {"precision": "full"},
        {"accepts": "names"},
        {"shapes": {"n": Range(1, 32, 64)}},
        {"goal": "startup"},
        {"host": "apple-intel"},
    ],
    ids=str,
)
def test_so_does_a_request_that_it_would_not_serve(arguments):
    assert autoep.select(cnn(BATCH), **{"host": "apple-m2", **arguments}) == [CPU]


def test_a_known_batch_is_fixed_instead():
    plan = autoep.select(cnn(BATCH), host="apple-m2", shapes={"n": 8})
    assert plan[0][1]["RequireStaticInputShapes"] == "1"


def test_a_stale_size_is_named_as_the_cause():
    explained = autoep.select(UNSAFE["value_info of a fixed batch"], host="apple-m2").explain()
    assert "[apple.stale-shapes]" in explained


@pytest.mark.parametrize(
    ("model", "cuts"),
    [(reshaped(1), {"Reshape": 1}), (resized(", , sizes", 1), {"Resize": 1})],
    ids=["Reshape", "Resize"],
)
def test_the_placement_is_predicted_with_the_batch_dynamic(model, cuts):
    assert autoep.select(model, host="apple-m2", provider="ane").to_dict()["placement"]["coreml.ane"]["cuts"] == cuts


@pytest.mark.parametrize(
    ("hints", "first"),
    [
        (ModelHints(task="ocr"), CPU),
        (ModelHints(task="ocr", static_shapes=True), ANE),
        (ModelHints(static_shapes=False), CPU),
        (ModelHints(task="image-classification"), ANE),
        (autoep.inspect(cnn(BATCH)), CPU),
    ],
    ids=["ocr", "fixed ocr", "dynamic", "classifier", "no graph to check"],
)
def test_plain_hints(hints, first):
    assert autoep.select(hints, host="apple-m2")[0] == first


def test_an_intel_mac_gives_its_gpu_only_a_heavy_fixed_cnn():
    assert ranked(cnn("1,3,640,640"), "apple-intel") == [[GPU, CPU], [CPU]]
    assert ranked(cnn("1,3,224,224"), "apple-intel") == [[CPU]]
    assert ranked(autoep.inspect(cnn("1,3,640,640")), "apple-intel") == [[CPU]]
