"""A request for a model of which only the signature is known."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import Signature
from woodstar.ranking.batch.bags import find_bags, structure
from woodstar.ranking.requests import dtype_of

MAX_ELEMENTS = 1 << 26


def made_up_request(signature: Signature, rows: int, list_length: int) -> dict[str, NDArray[Any]]:
    """Every id is 0 and every string empty, since nothing tells which others are valid."""
    bags = find_bags(signature, ())
    lists = {name for bag in bags for name in (bag.values, bag.weights)}
    shapes = {}
    for spec in (spec for spec in signature.inputs if spec.default is None):
        first = rows * list_length if spec.name in lists else rows
        sizes = [x if isinstance(x, int) else list_length if axis else first for axis, x in enumerate(spec.shape)]
        shapes[spec.name] = sizes, dtype_of(spec)
    if max(rows, sum(prod(filter(None, sizes)) for sizes, _ in shapes.values())) > MAX_ELEMENTS:
        raise WoodstarError(f"{rows:,} rows have over {MAX_ELEMENTS:,} elements, the limit for made-up ones.")
    request = {
        name: np.full(sizes, {"O": b"", "f": 1}.get(dtype.kind, 0), dtype) for name, (sizes, dtype) in shapes.items()
    }
    for bag in bags:
        request |= structure(bag, np.full(rows, list_length))
    return request
