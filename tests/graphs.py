"""Small models of each kind that the tests need, written in ONNX's text syntax. All names are uninformative."""

import numpy as np
from onnx import numpy_helper, parser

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
