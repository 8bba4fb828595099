"""The MLP's activation functions, by transformers' names."""

from collections.abc import Callable

from woodstar.families.builder import Function, StatelessBuilder, Value

Activation = Callable[[StatelessBuilder, Value], Value]


def _plain(function: Function) -> Activation:
    return lambda g, x: g.apply(function, x)


def _squared_relu(g: StatelessBuilder, x: Value) -> Value:
    positive = g.apply("relu", x)
    return positive * positive


ACTIVATIONS: dict[str, Activation] = {
    "silu": _plain("silu"),
    "swish": _plain("silu"),
    "gelu": _plain("gelu"),
    "gelu_python": _plain("gelu"),
    "gelu_new": _plain("gelu_tanh"),
    "gelu_fast": _plain("gelu_tanh"),
    "gelu_accurate": _plain("gelu_tanh"),
    "gelu_pytorch_tanh": _plain("gelu_tanh"),
    "gelu_python_tanh": _plain("gelu_tanh"),
    "gelu_10": lambda g, x: g.clip(g.apply("gelu", x), -10, 10),
    "quick_gelu": lambda g, x: x * g.apply("sigmoid", x * 1.702),
    "relu": _plain("relu"),
    "relu2": _squared_relu,
    "relu6": lambda g, x: g.clip(x, 0, 6),
    "leaky_relu": lambda g, x: g.apply("relu", x) * 0.99 + x * 0.01,
    "hardswish": lambda g, x: x * g.clip(x + 3, 0, 6) / 6,
    "sigmoid": _plain("sigmoid"),
    "tanh": _plain("tanh"),
    "linear": lambda _, x: x,
}
