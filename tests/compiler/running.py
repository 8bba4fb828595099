"""Compiles an entry as a ranking model's, and runs it on the executor."""

import numpy as np
import pytest

from tests.runtime.harness import guarded
from woodstar.compiler import compile_entries
from woodstar.formats.extent import Extent
from woodstar.runtime import _native
from woodstar.runtime.assembler import TARGETS, assemble
from woodstar.runtime.plan_file import encode_plan


def prepare(entry, weights=None, disabled=(), **options):
    """The plan and its weights. The entry is left as it was."""
    compiled = compile_entries([entry.clone()], disabled_passes=disabled, **options)
    for each in compiled.entries:
        each.verify()
    bound = compiled.bind(weights or {})
    return compiled.plan, [x.read().reshape(-1).view(np.uint8) if isinstance(x, Extent) else guarded(x) for x in bound]


def load(entry, weights=None, disabled=(), **options):
    """The plan's bytes and its weights."""
    plan, mapped = prepare(entry, weights, disabled, **options)
    return encode_plan(plan), mapped


def generate(plan, level):
    """The machine code of all its sources."""
    if level not in TARGETS:
        pytest.skip(f"nothing is generated for the level {level}")
    image, offsets = assemble(plan.sources, level)
    assert -1 not in offsets
    return image, offsets


def assert_same_bits(found, expected):
    """But any NaN is as good as another."""
    for ours, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, wanted, strict=True)
        if wanted.dtype.kind == "f":
            np.testing.assert_array_equal(np.signbit(ours)[ours == 0], np.signbit(wanted)[ours == 0])


def at_guard_pages(arrays):
    return [x.copy() if x.dtype == object else guarded(x).reshape(x.shape) for x in map(np.asarray, arrays)]


def execute(entry, arrays, weights=None, disabled=(), level=None, threads=1):
    program = _native.Program(*load(entry, weights, disabled), level)
    return _native.Context(program, threads).call(entry.sym_name, at_guard_pages(arrays))


def assert_agree(found, expected):
    """Floats within 1e-5, and all else exactly."""
    for ours, wanted in zip(found, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(ours, wanted, rtol=1e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(ours, wanted, strict=True)
