"""Small models of each kind that the tests need, written in ONNX's text syntax. All names are uninformative."""

import numpy as np
from onnx import helper, numpy_helper, parser

SEED = 0


def parse(text, *, ir=9, opset=18, domain=None, **weights):
    imports = f'"": {opset}' + (f', "{domain}": 1' if domain else "")
    model = parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> main {text}")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def weight(*shape, dtype=np.float32):
    return (np.random.default_rng(SEED).standard_normal(shape) * 0.05).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def cnn(shape="1,3,64,64", *, kind="float", width=192, classes=10):
    """An image classifier of 1.3 MB in fp32."""
    dtype = np.float16 if kind == "float16" else np.float32
    return parse(
        f"""({kind}[{shape}] x) => ({kind}[?,{classes}] y) {{
        a = Conv<strides=[4,4]>(x, k0) b = Relu(a) c = Conv<strides=[2,2]>(b, k1) d = Relu(c)
        e = GlobalAveragePool(d) f = Flatten(e) y = MatMul(f, w) }}""",
        k0=weight(width, 3, 4, 4, dtype=dtype),
        k1=weight(width, width, 3, 3, dtype=dtype),
        w=weight(width, classes, dtype=dtype),
    )


def encoder(shape="batch_size,sequence_length", *, head="y = Identity(out)", result="?,?,64", mask="", **weights):
    """A one-block text encoder of 1.6 MB. `mask` may turn `s`, the attention scores, into `masked`."""
    names = ("input_ids", "attention_mask", "token_type_ids")
    return parse(
        f"""({", ".join(f"int64[{shape}] {name}" for name in names)}) => (float[{result}] y) {{
        e = Gather(table, input_ids) t = Gather(types, token_type_ids) h = Add(e, t)
        q = MatMul(h, wq) k = MatMul(h, wk) v = MatMul(h, wv) kt = Transpose<perm=[0,2,1]>(k) s = MatMul(q, kt)
        {mask or "masked = Identity(s)"}
        m = Cast<to=1>(attention_mask) m1 = Unsqueeze(m, one) both = Add(masked, m1) p = Softmax(both)
        o = MatMul(p, v) r = Add(o, h) out = LayerNormalization(r, gain)
        {head} }}""",
        table=weight(6000, 64),
        types=weight(2, 64),
        **{name: weight(64, 64) for name in ("wq", "wk", "wv")},
        gain=weight(64),
        one=ints(1),
        **weights,
    )


def cut_by(op, times, *, shape="1,32,64,64", opset=18, attributes="", extra="", **weights):
    """Convolutions of 38 M multiply-adds each, with this operator between each two."""
    keep_shape = "k{0} = Unsqueeze(m{0}, last) x{1} = Add(c{0}, k{0})" if op == "Det" else "x{1} = Identity(m{0})"
    body = " ".join(
        f"c{n} = Conv<pads=[1,1,1,1]>(x{n}, k) m{n} = {op}{attributes}(c{n}{extra}) " + keep_shape.format(n, n + 1)
        for n in range(times)
    )
    return parse(
        f"(float[{shape}] x0) => (float[?,?,?,?] y) {{ {body} y = Conv(x{times}, k) }}",
        opset=opset,
        k=weight(32, 32, 3, 3),
        **({"last": ints(2, 3)} if op == "Det" else {}),
        **weights,
    )


def long_chain(count=1200, factor=1.0):
    """Enough nodes that saving the optimised graph pays. It adds `count * factor` to each value."""
    body = " ".join(f"x{n + 1} = Add(x{n}, k)" for n in range(count))
    text = f"(float[64,64] x0) => (float[64,64] y) {{ {body} y = MatMul(x{count}, eye) }}"
    return parse(text, k=np.full((64, 64), factor, np.float32), eye=np.eye(64, dtype=np.float32))


def fp16_norms():
    """Two spelled-out layer normalisations in fp16 that share a constant, which trips ORT 1.23 to 1.27."""
    norm = """m{0} = ReduceMean<axes=[-1]>(x{0}) d{0} = Sub(x{0}, m{0}) p{0} = Pow(d{0}, two)
        v{0} = ReduceMean<axes=[-1]>(p{0}) e{0} = Add(v{0}, eps) s{0} = Sqrt(e{0}) n{0} = Div(d{0}, s{0})
        g{0} = Mul(n{0}, gain{0}) h{0} = Add(g{0}, bias) x{1} = Add(h{0}, h{0})"""
    return parse(
        f"(float16[1,8,64] a) => (float16[1,8,64] x2) {{ x0 = Add(a, a) {norm.format(0, 1)} {norm.format(1, 2)} }}",
        opset=11,
        **{name: np.array(value, np.float16) for name, value in (("two", 2), ("eps", 1e-3))},
        **{name: weight(64, dtype=np.float16) + at for at, name in enumerate(("gain0", "gain1", "bias"))},
    )


LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90387606\n"


def dense(form, rows="256", side=512):
    """One layer in each of the forms that exporters and quantisers give it."""
    half = weight(side, side, dtype=np.float16)
    packed = {"w": np.ones((side, side), np.int8), "s": np.float32(0.1), "z": np.int8(0)}
    body, weights = {
        "fp32": ("y = MatMul(x, w)", {"w": weight(side, side)}),
        "fp32 fused": ("y = com.microsoft.FusedMatMul(x, w)", {"w": weight(side, side)}),
        "fp16": ("h = Cast<to=10>(x) p = MatMul(h, w) y = Cast<to=1>(p)", {"w": half}),
        "fp16 fused": ("h = Cast<to=10>(x) p = com.microsoft.FusedMatMul(h, w) y = Cast<to=1>(p)", {"w": half}),
        "fp16 odd": ("h = Cast<to=10>(x) p = MatMul(h, w) q = com.microsoft.Odd(p) y = Cast<to=1>(q)", {"w": half}),
        "int8": (
            "q, qs, qz = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, qz, z) f = Cast<to=1>(p) y = Mul(f, s)",
            packed,
        ),
        "qdq": (
            "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) k = DequantizeLinear(w, s, z) "
            "p = MatMul(d, k) r = QuantizeLinear(p, s, z) y = DequantizeLinear(r, s, z)",
            packed,
        ),
    }[form]
    shape = f"float[{rows},{side}]"
    return parse(f"({shape} x) => ({shape} y) {{ {body} }}", domain="com.microsoft", **weights)


def forest():
    model = parse("(float[n,2] x) => (int64[n] y) { y = Cast<to=7>(label) }", domain="ai.onnx.ml")
    nodes = {"nodeids": [0, 1, 2], "treeids": [0] * 3, "featureids": [0] * 3, "values": [0.5] * 3}
    nodes |= {"modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    leaves = {"nodeids": [1, 2], "treeids": [0, 0], "ids": [0, 2], "weights": [1.0, 1.0]}
    attributes = {f"nodes_{k}": v for k, v in nodes.items()} | {f"class_{k}": v for k, v in leaves.items()}
    trees = helper.make_node(
        "TreeEnsembleClassifier",
        ["x"],
        ["label", "odds"],
        domain="ai.onnx.ml",
        classlabels_int64s=[0, 1, 2],
        **attributes,
    )
    model.graph.node.insert(0, trees)
    return model


def seeing(body, outputs="y", shape="1,3,64,64", **weights):
    """`f` is a map of 16 features at a quarter of the size."""
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    text = f"(float[{shape}] x) => ({results}) {{ a = Conv<strides=[4,4]>(x, stem) f = Relu(a) {body} }}"
    return parse(text, **{"stem": weight(16, 3, 4, 4), **weights})


def hearing(body, **weights):
    """`f` is 32 features for each frame."""
    text = f"""(float[b,n] x) => (float[] y) {{ u = Unsqueeze(x, one) a = Conv<strides=[160]>(u, stem) r = Relu(a)
        f = Transpose<perm=[0,2,1]>(r) {body} }}"""
    return parse(text, one=ints(1), stem=weight(32, 1, 400), **weights)
