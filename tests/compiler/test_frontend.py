import math

import numpy as np
import pytest

from tests.compiler.graphs import Model
from woodstar.compiler.ir.core import entries
from woodstar.compiler.ir.evaluator import Stepper
from woodstar.errors import WoodstarError


def test_a_missing_tensor_is_named():
    with pytest.raises(WoodstarError, match=r"made-up\.gguf lacks the tensor table.*\[5, 8\]"):
        Model(lambda g, _: g.weight("table", 5, 8)).module()


def test_a_tensor_of_another_shape_is_named_with_both_shapes():
    model = Model(lambda g, weight: weight("table", 8, 5) + g.weight("table", 5, 8))
    with pytest.raises(WoodstarError, match=r"made-up\.gguf.* table .*\[8, 5\].*\[5, 8\]"):
        model.module()


def test_settings_that_contradict_each_other_are_the_files_fault():
    model = Model(lambda g, weight: g.top_k(g.lookup(weight("table", 5, 8), g.tokens), 9)[0])
    with pytest.raises(WoodstarError, match=r"made-up\.gguf.*k is 9, but must be from 1 to 8"):
        model.module()


@pytest.mark.parametrize(
    ("build", "meaning"),
    [
        (lambda g, x: g.apply("relu", x), lambda x: max(x, 0)),
        (lambda g, x: g.apply("gelu", x), lambda x: x * math.erfc(-x / 2**0.5) / 2),
        (
            lambda g, x: g.apply("gelu_tanh", x),
            lambda x: x / (1 + math.exp(-2 * (2 / math.pi) ** 0.5 * x * (1 + 0.044715 * x**2))),
        ),
        (lambda g, x: g.clip(x, -1, 2.5), lambda x: sorted([-1, x, 2.5])[1]),
    ],
    ids=["relu", "gelu", "gelu_tanh", "clip"],
)
def test_functions_that_are_spelled_out(build, meaning):
    stepper = Stepper(entries(Model(lambda g, _: build(g, g.positions / 4 + -4)).module())[0], None, np.float64)
    actual = stepper.step([(stepper.new_sequence(), [0] * 33, 33)])
    np.testing.assert_allclose(actual[:, 0], [meaning(position / 4 - 4) for position in range(33)], atol=1e-7)
