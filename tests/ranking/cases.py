"""Models in folders, each with inputs_CASE.npz and the outputs_CASE.npz that its framework computed."""

import os
from pathlib import Path

import numpy as np
import pytest

from woodstar import Program

TOLERANCE = 1e-5


def zoo_folder(name):
    if "WOODSTAR_TEST_DATA" not in os.environ:
        pytest.skip("WOODSTAR_TEST_DATA is not set")
    return Path(os.environ["WOODSTAR_TEST_DATA"], "ranking", "zoo", name)


def load_npz(path):
    """A tensor of strings is stored as NAME.bytes and NAME.lengths."""
    with np.load(path) as file:
        arrays = dict(file)
    for name in [key.removesuffix(".bytes") for key in arrays if key.endswith(".bytes")]:
        data, lengths = arrays.pop(f"{name}.bytes").tobytes(), arrays.pop(f"{name}.lengths")
        strings = [data[end - length : end] for end, length in zip(lengths.cumsum(), lengths.flat, strict=True)]
        arrays[name] = np.array(strings, object).reshape(lengths.shape)
    return arrays


def assert_matches(found, expected):
    """Floats are within the tolerance, and all else is exact."""
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found[name], wanted, rtol=0, atol=TOLERANCE, strict=True, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], wanted, strict=True, err_msg=name)


def check_cases(folder, model):
    inputs = sorted(folder.glob("inputs_*.npz"))
    assert inputs
    with Program(folder / model) as program:
        for path in inputs:
            assert_matches(program.run(load_npz(path)), load_npz(folder / path.name.replace("inputs", "outputs", 1)))


def count_compilations(monkeypatch):
    """A list that gains an item for each."""
    from woodstar.ranking import building

    calls, build = [], building.build
    monkeypatch.setattr(building, "build", lambda *arguments: calls.append(arguments) or build(*arguments))
    return calls
