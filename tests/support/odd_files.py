"""Odd and broken model files that the inspector has to survive, each with what is expected of it.

A case expects either {"error": True, "mentions": [words]}, where a helpful message holds one of the words outside
the path that it quotes, or {"hints": {...}}, with only what is certain by construction. Broken files are numbered,
so that no name gives the cause away. Needs a file system with sparse files.
"""

import gzip
import io
import shutil
import struct
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import autoep
from tests.support.graphs import parse
from tests.support.marks import HAS_LINKS

WEIGHT = np.linspace(-1, 1, 256 * 256, dtype=np.float32).reshape(256, 256)
WEIGHT_MB = WEIGHT.nbytes / 1e6
STATIC = {"static_shapes": True, "autoregressive": False}
DYNAMIC = {"static_shapes": False, "autoregressive": False}
WEIGHTED = {**STATIC, "size_mb_at_least": WEIGHT_MB}
ROW = "(float[1,256] x) => (float[1,256] y)"


class Folder:
    """The output folder, and what is expected of each case in it."""

    def __init__(self, root):
        self.root, self.expected = root, {}

    def path(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def good(self, name, model, hints):
        self.path(name).write_bytes(model.SerializeToString())
        self.expected[name] = {"hints": hints}
        return self.path(name)

    def bad(self, name, content, *mentions):
        self.path(name).write_bytes(content)
        self.expected[name] = {"error": True, "mentions": mentions}

    def link(self, name, target):
        """A link, or a copy where there are none, as in the Hugging Face cache."""
        self.path(name).unlink(missing_ok=True)
        if HAS_LINKS:
            self.path(name).symlink_to(target)
        else:
            shutil.copyfile(self.path(name).parent / target, self.path(name))

    def sparse(self, name, size):
        with self.path(name).open("wb") as file:
            file.truncate(size)


def dense(**versions):
    return parse(ROW + "{ h = MatMul(x, w) y = Relu(h) }", w=WEIGHT, **versions)


def external(*places, side=256, length=True):
    """A chain of products with one square weight at each (location, offset)."""
    steps = " ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(len(places)))
    model = parse(f"(float[1,{side}] h0) => (float[1,{side}] h{len(places)}) {{ {steps} }}")
    for i, (location, offset) in enumerate(places):
        tensor = model.graph.initializer.add(name=f"w{i}", dims=[side, side], data_type=onnx.TensorProto.FLOAT)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        extent = {"offset": offset, "length": 4 * side * side} if length else {}
        for key, value in {"location": location, **extent}.items():
            tensor.external_data.add(key=key, value=str(value))
    return model


def not_models(out):
    whole, archive = dense().SerializeToString(), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(zipfile.ZipInfo("archive/data.pkl"), b"\x80\x02}q\x00.")
        file.writestr(zipfile.ZipInfo("archive/data/0"), WEIGHT[0].tobytes())
    header = b'{"w":{"dtype":"F32","shape":[256],"data_offsets":[0,1024]}}'.ljust(64)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 90405214\n"
    cut = ("truncated", "incomplete", "cut short", "cut off")
    cases = [
        (pointer.encode(), "lfs"),
        (b"<!DOCTYPE html>\n<html><head><title>404</title></head><body>Not Found</body></html>\n", "html", "web page"),
        (b"", "empty", "0 bytes"),
        (whole[: len(whole) // 2], *cut),  # inside the weights
        (whole[: whole.index(b"MatMul") + 3], *cut),  # inside the nodes
        (whole[: whole.rindex(b"\x42\x04\x0a\x00")], *cut, "opset"),  # after the graph, so still sound protobuf
        (whole[: len(whole) // 2].ljust(len(whole), b"\0"), *cut, "corrupt", "damaged"),  # preallocated, half filled
        (archive.getvalue(), "zip", "pytorch"),
        (gzip.compress(whole, mtime=0), "gzip", "compressed"),
        (struct.pack("<Q", len(header)) + header + WEIGHT[0].tobytes(), "safetensors"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 0) + bytes(8), "gguf"),
        (struct.pack("<I", 28) + b"TFL3" + bytes(56), "tflite", "tensorflow lite", "litert"),
        (numpy_helper.from_array(WEIGHT[:1], "x").SerializeToString(), "tensor", "no graph"),
    ]
    for number, (content, *mentions) in enumerate(cases, 1):
        out.bad(f"bad/{number:02}.{'pb' if 'tensor' in mentions else 'onnx'}", content, *mentions)
    out.path("bad/14.onnx").mkdir(exist_ok=True)
    out.expected["bad/14.onnx"] = {"error": True, "mentions": ["directory", "folder"]}


def files(out):
    for name in ("plain.onnx", "UPPER.ONNX", "no-extension", "my modèle 模型 (1).onnx", "[red]model[bold].onnx"):
        out.good(f"files/{name}", dense(), WEIGHTED)
    for name in ("present.data", "data/w.bin", "part0.bin", "part1.bin", "blobs/d47a"):
        out.path(f"external/{name}").write_bytes(WEIGHT.tobytes())
    out.good("external/present.onnx", external(("present.data", 0)), WEIGHTED)
    out.good("external/no-length.onnx", external(("present.data", 0), length=False), WEIGHTED)
    out.good("external/subfolder.onnx", external(("data/w.bin", 0)), WEIGHTED)
    both = {**STATIC, "size_mb_at_least": 2 * WEIGHT_MB, "size_mb_at_most": 2.1 * WEIGHT_MB}
    out.good("external/several.onnx", external(("part0.bin", 0), ("part1.bin", 0)), both)
    out.path("external/shared.data").write_bytes(WEIGHT.tobytes() * 2)
    out.good("external/shared.onnx", external(("shared.data", 0), ("shared.data", WEIGHT.nbytes)), both)
    out.good("external/missing.onnx", external(("absent.data", 0)), STATIC)
    # The file outside is far larger than the tensor, so the size shows whether it was consulted.
    out.sparse("external/outside.data", 8 * 2**20)
    out.good("external/inner/outside.onnx", external(("../outside.data", 0)), {**STATIC, "size_mb_at_most": 1})
    # As in the Hugging Face cache, the location is a neighbour of the link and not of its target.
    out.path("external/blobs/90de").write_bytes(external(("model.onnx_data", 0)).SerializeToString())
    out.link("external/snapshots/main/model.onnx", "../../blobs/90de")
    out.link("external/snapshots/main/model.onnx_data", "../../blobs/d47a")
    out.expected["external/snapshots/main/model.onnx"] = {"hints": WEIGHTED}


def inputs(out):
    # A dimension of 0 is fixed to ONNX Runtime, though some exporters mean "any" by it.
    for name, shape, hints in [
        ("minus-one", [-1, 4], DYNAMIC), ("question-mark", ["?", 4], DYNAMIC), ("unset", [None, 4], DYNAMIC),
        ("empty-name", ["", 4], DYNAMIC), ("no-shape", None, DYNAMIC), ("scalar", [], STATIC),
        ("zero", [0, 4], {"autoregressive": False}),
    ]:  # fmt: skip
        x, y = (helper.make_tensor_value_info(value, onnx.TensorProto.FLOAT, shape) for value in "xy")
        model = parse(ROW + "{ y = Relu(x) }")
        model.graph.CopyFrom(helper.make_graph(model.graph.node, "main", [x], [y]))
        out.good(f"dims/{name}.onnx", model, hints)
    for name, text in {
        "sequence": "(seq(float[4]) x) => (float[n] y) { y = ConcatFromSequence<axis=0>(x) }",
        "map": "(map(int64, float) x) => (float[1,2] y) { y = ai.onnx.ml.DictVectorizer<int64_vocabulary=[1,2]>(x) }",
        "optional": "(optional(float[4]) x) => (bool y) { y = OptionalHasElement(x) }",
    }.items():
        out.good(f"inputs/{name}.onnx", parse(text, domain="ai.onnx.ml"), {"autoregressive": False})
    out.good("inputs/string.onnx", parse("(string[n] x) => (string[n] y) { y = Identity(x) }"), DYNAMIC)
    for name, label in {
        "punctuation": "serving_default:0,a=b c", "quotes": "it's \"x\" \\", "markup": "[red]x[/red][/bold]",
        "escapes": "\x1b[31mx\x1b[0m\r\n",
    }.items():  # fmt: skip
        model = parse("(float[n,4] x) => (float[m,4] y) { y = Relu(x) }")
        x, node = model.graph.input[0], model.graph.node[0]
        x.name = x.type.tensor_type.shape.dim[0].dim_param = node.input[0] = node.name = model.producer_name = label
        out.good(f"names/{name}.onnx", model, DYNAMIC)


def weights(out):
    for name, shape in {"ir3": "256,256", "ir3-loose-shape": "rows,256"}.items():
        text = f"(float[{shape}] w, float[1,256] x) => (float[1,256] y) {{ y = MatMul(x, w) }}"
        out.good(f"weights/{name}.onnx", parse(text, ir=3, opset=8, w=WEIGHT), WEIGHTED)
    constant, listed, sparse = (parse(ROW + "{ y = MatMul(x, w) }") for _ in range(3))
    constant.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(WEIGHT)))
    out.good("weights/constant.onnx", constant, WEIGHTED)
    listed.graph.initializer.append(helper.make_tensor("w", onnx.TensorProto.FLOAT, WEIGHT.shape, WEIGHT.ravel()))
    out.good("weights/float-data.onnx", listed, WEIGHTED)
    diagonal = numpy_helper.from_array(WEIGHT[0], "w"), numpy_helper.from_array(np.arange(256, dtype=np.int64) * 257)
    sparse.graph.sparse_initializer.append(helper.make_sparse_tensor(*diagonal, WEIGHT.shape))
    out.good("weights/sparse.onnx", sparse, STATIC)
    # A writer built on proto3 packs the dimensions, which for 256 x 256 takes the same six bytes.
    path = out.good("weights/packed-dims.onnx", dense(), WEIGHTED)
    path.write_bytes(path.read_bytes().replace(b"\x08\x80\x02" * 2, b"\x0a\x04" + b"\x80\x02" * 2, 1))


def structure(out):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    text = f"""{ROW} {{ y = local.Block(x, w) }}
        {header} Block (a, b) => (c) {{ h = local.Layer(a, b) c = local.Layer(h, b) }}
        {header} Layer (a, b) => (c) {{ h = MatMul(a, b) c = Relu(h) }}"""
    out.good("graphs/functions.onnx", parse(text, domain="local", w=WEIGHT), WEIGHTED)
    signature = "(bool c, float[1,256] x) => (float[1,256] y)"
    model = parse(signature + "{ y = If(c) }")
    for name in ("then_branch", "else_branch"):
        branch = parse("() => (float[1,256] z) { z = MatMul(x, w) }", w=WEIGHT).graph
        model.graph.node[0].attribute.append(helper.make_attribute(name, branch))
    out.good("graphs/all-inside-if.onnx", model, {**STATIC, "size_mb_at_least": 2 * WEIGHT_MB})
    body = "Relu(x)"
    for i in range(30):
        body = f"""If<then_branch = t () => (float[1,256] t{i}) {{ t{i} = {body} }},
                      else_branch = e () => (float[1,256] e{i}) {{ e{i} = Neg(x) }}>(c)"""
    out.good("graphs/if-30-deep.onnx", parse(f"{signature} {{ y = {body} }}"), STATIC)
    out.good("graphs/custom-domain.onnx", parse(ROW + "{ y = com.example.Warp(x) }", domain="com.example"), STATIC)
    out.good("graphs/future-opset.onnx", dense(opset=99), WEIGHTED)
    out.good("graphs/future-ir.onnx", dense(ir=99), WEIGHTED)

    # 436 full trees of 255 nodes hold just over a million attribute values, each with a tag of its own.
    tree, node = np.divmod(np.arange(436 * 255), 255)
    leaf = node >= 127
    columns = {
        "nodes_treeids": tree, "nodes_nodeids": node, "nodes_featureids": node % 8, "nodes_values": node / 255,
        "nodes_modes": np.where(leaf, "LEAF", "BRANCH_LEQ"), "nodes_truenodeids": np.where(leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * node + 2), "target_treeids": tree[leaf],
        "target_nodeids": node[leaf], "target_ids": 0 * node[leaf], "target_weights": node[leaf] / 255,
    }  # fmt: skip
    text = "(float[n,8] x) => (float[n,1] y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1>(x) }"
    model = parse(text, domain="ai.onnx.ml")
    model.graph.node[0].attribute.extend(helper.make_attribute(key, value.tolist()) for key, value in columns.items())
    out.good("graphs/trees.onnx", model, {**DYNAMIC, "task": "tabular", "size_mb_at_least": 3})


def decoding(out):
    table = {"table": WEIGHT[:32, :8], "head": WEIGHT[:8, :32]}
    text = """(int64 n, int64[1] first) => (int64[1] last, int64[steps,1] all) {
        last, all = Loop<body = step (int64 i, bool go, int64[1] a) => (bool more, int64[1] b, int64[1] kept) {
            more = Identity(go) h = Gather(table, a) s = MatMul(h, head)
            b = ArgMax<axis=-1, keepdims=0>(s) kept = Identity(b) }>(n, "", first) }"""
    out.good("decoding/greedy-loop.onnx", parse(text, **table), {"autoregressive": True})
    text = """(int64 n, float[1,256] x) => (float[1,256] y) {
        y = Loop<body = step (int64 i, bool go, float[1,256] a) => (bool more, float[1,256] b) {
            more = Identity(go) row = Gather(w, i) b = Add(a, row) }>(n, "", x) }"""
    out.good("decoding/counting-loop.onnx", parse(text, w=WEIGHT), {"autoregressive": False})
    text = """(float[1,256] h0, float[t,1,256] x) => (float[1,256] h, float[t,1,256] y) {
        h, y = Scan<num_scan_inputs=1, body = step (float[1,256] a, float[1,256] e)
            => (float[1,256] b, float[1,256] o) {
            m = MatMul(a, w) s = Add(m, e) b = Tanh(s) o = Identity(b) }>(h0, x) }"""
    out.good("decoding/scan-rnn.onnx", parse(text, w=WEIGHT), DYNAMIC)
    text = """(float[t,1,8] x, float[1,1,8] h_in, float[1,1,8] c_in)
        => (float[t,1,1,8] y, float[1,1,8] h_out, float[1,1,8] c_out)
        { y, h_out, c_out = LSTM<hidden_size=8>(x, w, r, "", "", h_in, c_in) }"""
    out.good("decoding/lstm-state.onnx", parse(text, w=WEIGHT[None, :32, :8], r=WEIGHT[None, :32, :8]), DYNAMIC)
    text = """(int64[b,1] arg0, float[b,1,p,8] arg1, float[b,1,p,8] arg2)
        => (float[b,1,32] out0, float[b,1,q,8] out1, float[b,1,q,8] out2) <int64[1] one = {1}> {
        e = Gather(table, arg0) h = Unsqueeze(e, one) k = MatMul(h, wk) v = MatMul(h, wv)
        out1 = Concat<axis=2>(arg1, k) out2 = Concat<axis=2>(arg2, v) kt = Transpose<perm=[0,1,3,2]>(out1)
        s = MatMul(h, kt) a = Softmax(s) o = MatMul(a, out2) f = Squeeze(o, one) out0 = MatMul(f, head) }"""
    model = parse(text, wk=WEIGHT[:8, :8], wv=WEIGHT[8:16, :8], **table)
    out.good("decoding/renamed-cache.onnx", model, {"static_shapes": False, "autoregressive": True})
    # ONNX Runtime insists on these names, ranks and types for the decoder of a search operator.
    text = """(int32[b,s] input_ids, int32[b,s] position_ids, int32[b,s] attention_mask, float[2,b,1,p,8] past_0)
        => (float[b,s,32] logits, float[2,b,1,q,8] present_0) <int64[2] axes = {0, 2}> {
        e = Gather(table, input_ids) logits = MatMul(e, head) k = Unsqueeze(e, axes)
        kv = Concat<axis=0>(k, k) present_0 = Concat<axis=3>(past_0, kv) }"""
    decoder = helper.make_attribute("decoder", parse(text, **table).graph)
    for op, more, shape in [("GreedySearch", "", "b,n"), ("BeamSearch", ", two, two, two, one", "b,r,n")]:
        text = f"""(int32[b,s] ids, int32[1] limit) => (int32[{shape}] y) <int32[1] two = {{2}}, float[1] one = {{1}}>
            {{ y = com.microsoft.{op}<eos_token_id=0, pad_token_id=0, model_type=0>(ids, limit{more}) }}"""
        model = parse(text, domain="com.microsoft")
        model.graph.node[0].attribute.append(decoder)
        out.good(f"decoding/{op.lower()}.onnx", model, {"static_shapes": False, "autoregressive": True})


def large(out):
    for count in (20_000, 200_000):
        steps = " ".join(f"h{i + 1} = {('Sin', 'Tanh')[i % 2]}(h{i})" for i in range(count))
        out.good(f"large/{count}-nodes.onnx", parse(f"(float[1,4] h0) => (float[1,4] h{count}) {{ {steps} }}"), STATIC)
    out.sparse("large/6gb.data", 6 * 2**30)
    model = external(*(("6gb.data", i * 2**30) for i in range(6)), side=2**14)
    out.good("large/6gb.onnx", model, {**STATIC, "size_mb_at_least": 6442, "size_mb_at_most": 6444})


SMALL_GROUPS = (not_models, files, inputs, weights, structure, decoding)


def faults(path, expected):
    """How the inspector's answer for this file differs from what is expected; empty if it does not."""
    try:
        hints = autoep.inspect(path)
    except autoep.AutoEPError as error:
        message = str(error).replace(str(path), "").lower()
        return [] if any(word in message for word in expected.get("mentions", ())) else [f"error: {error}"]
    if expected.get("error"):
        return ["no error"]
    wanted = dict(expected["hints"])
    least, most = wanted.pop("size_mb_at_least", 0), wanted.pop("size_mb_at_most", float("inf"))
    found = [f"{name} is {getattr(hints, name)}" for name, value in wanted.items() if getattr(hints, name) != value]
    return found if least <= hints.size_mb <= most else [*found, f"size_mb is {hints.size_mb}"]


_SCRATCH = tempfile.TemporaryDirectory()


@cache
def small_cases():
    """Written once, for all the tests that read them."""
    cases = Folder(Path(_SCRATCH.name))
    for group in SMALL_GROUPS:
        group(cases)
    return cases
