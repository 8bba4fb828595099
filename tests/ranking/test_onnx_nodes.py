"""ONNX's own tests of single ops, as they are, through `Program` and the executor."""

import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from tests.ranking.onnx_text import encoded, reference
from woodstar import Program, WoodstarError
from woodstar.compiler.frontends.onnx import supported_ops

# Cases that are outside what docs/ranking.md promises. Each has to be refused, with these words.
REFUSED = {
    "test_if_opt": "Optional",
    "test_if_seq": "sequence",
    "test_scan_sum": "opset 8 is too old",
    "test_training_dropout": "training mode",
    "test_training_dropout_default": "training mode",
    "test_training_dropout_default_mask": "training mode",
    "test_training_dropout_mask": "training mode",
}
NARROW_TYPES = ("FLOAT8", "FLOAT6", "FLOAT4", "INT4", "UINT4", "INT2", "UINT2")
# It counts the cells beyond the input's end, which neither PyTorch nor ONNX Runtime does. We follow them.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@pytest.fixture(scope="module")
def cases():
    """By op. The "expanded" cases test ONNX's definitions of ops by other ops."""
    from onnx.backend.test.loader import load_node_model_tests

    with warnings.catch_warnings(action="ignore"):
        loaded = load_node_model_tests()
    by_op = defaultdict(list)
    for case in loaded:
        if "_expanded" not in case.name:
            (node,) = case.model.graph.node
            by_op[f"{node.domain}.{node.op_type}".lstrip(".")].append(case)
    return by_op


def refusal(case):
    types = [port.type for port in (*case.model.graph.input, *case.model.graph.output)]
    if case.name in REFUSED:
        return REFUSED[case.name]
    if not all(each.HasField("tensor_type") for each in types):
        return "only tensors can be|must be constant"
    if any(TensorProto.DataType.Name(each.tensor_type.elem_type).startswith(NARROW_TYPES) for each in types):
        return r"the type \w+ is not supported"
    return None


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def check(case, path):
    program = Program(path)
    for given, expected in case.data_sets:
        # NumPy has no bfloat16 of its own, so that goes in and out as float32.
        arrays = [x.astype(np.float32) if x.dtype.name == "bfloat16" else x for x in map(as_array, given)]
        inputs = dict(zip((port.name for port in case.model.graph.input), arrays, strict=True))
        results = program.run(inputs)
        if case.name == DISPUTED:
            expected = reference(path)(inputs).values()
        for found, wanted in zip(results.values(), map(as_array, expected), strict=True):
            if wanted.dtype.name == "bfloat16":  # with the tolerance that ONNX's runner gives it
                np.testing.assert_allclose(found, wanted.astype(np.float32), 2**-6, case.atol, strict=True)
            elif wanted.dtype.kind == "f":
                np.testing.assert_allclose(found, wanted, case.rtol, case.atol, strict=True)
            else:
                np.testing.assert_array_equal(found, encoded(wanted), strict=True)


@pytest.mark.parametrize("op", supported_ops())
def test_the_standards_cases(op, cases, tmp_path, no_cache):
    for case in cases[op]:
        path = tmp_path / f"{case.name}.onnx"
        onnx.save(case.model, path)
        try:
            if words := refusal(case):
                with pytest.raises(WoodstarError, match=words):
                    check(case, path)
            else:
                check(case, path)
        except Exception as error:
            error.add_note(case.name)
            raise


def test_ops_without_a_case_that_runs_are_among_our_own_forms(cases):
    from tests.ranking.onnx_forms import FORMS

    untested = [op for op in supported_ops() if all(map(refusal, cases[op]))]
    assert len(supported_ops()) - len(untested) >= 100
    assert [op for op in untested if not any(f" {op}" in form.text for form in FORMS.values())] == []
