"""Fits the values of a column that has a type of its own, in Parquet or NPZ, to a model's type."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.formats.signature import TensorSpec
from woodstar.ranking.batch.table import BadCell
from woodstar.ranking.requests import dtype_of, first_misfit, takes


def fit_values(values: NDArray[Any], spec: TensorSpec) -> NDArray[Any]:
    """A BadCell's row is an index into `values`, which is flat."""
    dtype = dtype_of(spec)
    if not values.size:
        return np.empty(0, dtype)
    if dtype.kind in "iu" and values.dtype.kind == "f":  # as pandas leaves integers once their column has had a gap
        inexact = ~((values == np.trunc(values)) & (abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)))
        if inexact.any():
            index = int(inexact.argmax())
            raise BadCell(index, f"the float {values[index]} is not exactly a whole number. Store it as {spec.dtype}.")
        values = values.astype(np.int64)
    is_other_object = values.dtype == object and not isinstance(values[0], str | bytes)
    if is_other_object or not takes(dtype, values.dtype):
        raise BadCell(0, f"{values[:1].tolist()[0]!r:.80} is not of the type {spec.dtype}.")
    if (misfit := first_misfit(values, dtype)) is not None:
        raise BadCell(misfit, f"{values[misfit]} does not fit the type {spec.dtype}.")
    return values.astype(dtype, copy=False)
