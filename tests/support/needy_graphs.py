"""Small models that the CPU alone cannot open."""

import numpy as np

from tests.support.graphs import parse, weight


def context(source):
    stated = f', source="{source}"' if source else ""
    body = f'y = com.microsoft.EPContext<ep_cache_context="blob"{stated}>(x)'
    return parse(f"(float[1,3,224,224] x) => (float[1,10] y) {{ {body} }}", domain="com.microsoft")


def after_a_convolution(last, domain, batch="1"):
    text = f"(float[{batch},3,64,64] x) => (float[?,?,?,?] y) {{ c = Conv(x, k) y = {last} }}"
    return parse(text, domain=domain, k=weight(32, 3, 3, 3), g=weight(32))


def tensorrt_plugin(batch="1"):
    return after_a_convolution("trt.plugins.EfficientNMS_TRT(c, c)", "trt.plugins", batch)


def group_norm():
    return after_a_convolution("com.microsoft.GroupNorm<groups=4, activation=0>(c, g, g)", "com.microsoft")


def skip_group_norm():
    return after_a_convolution("com.microsoft.SkipGroupNorm<groups=4, activation=0>(c, g, g, c)", "com.microsoft")


def one_node(op, kind, opset=17):
    return parse(f"({kind}[4,4] x) => ({kind}[4,4] y) {{ y = {op} }}", opset=opset)


def in_a_branch(op, kind, condition=None):
    """The node is in the `then` branch. With no condition given, that is an input."""
    stored = {} if condition is None else {"c": np.array(condition)}
    return parse(
        f"""({kind}[4,4] x{"" if stored else ", bool c"}) => ({kind}[4,4] y) {{
        y = If(c) <then_branch = t () => ({kind}[4,4] p) {{ p = {op} }},
                   else_branch = e () => ({kind}[4,4] q) {{ q = Transpose(x) }}> }}""",
        **stored,
    )
