"""Makes model.onnx, which guesses whether a shop's visitor will click on an item, and scores.csv for rows.csv.

    python examples/ranking/make_model.py

It is trained on made-up visits: people click on what is like the items that they viewed, and more so at a discount.
The scores are ONNX Runtime's.
"""

import csv
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

HERE = Path(__file__).parent
SHELVES, SHELF_ITEMS, WIDTH = 4, 4, 8  # items 0 to 3 are for camping, then cooking, cycling and drawing

# `viewed` holds all rows' items, and `viewed_offsets` says where each row's begin, as for PyTorch's EmbeddingBag.
GRAPH = """
<ir_version: 8, opset_import: ["": 18]>
clicks (int64[rows] item, float[rows] discount, int64[views] viewed, int64[rows] viewed_offsets) => (float[rows] score)
<int64 axis = {0}, int64[1] zero = {0}, int64[1] one = {1}> {
    views = Shape(viewed)
    places = Add(views, one)
    no_starts = Expand(zero, places)
    rows = Shape(item)
    ones = Expand(one, rows)
    starts = ScatterElements<reduction = "add">(no_starts, viewed_offsets, ones)
    begun = CumSum(starts, axis)
    counted = Slice(begun, zero, views)
    row_of_view = Sub(counted, one)
    row_places = Unsqueeze(row_of_view, one)

    candidate = Gather(candidates, item)
    shape = Shape(candidate)
    no_taste = ConstantOfShape(shape)
    interests = Gather(tastes, viewed)
    taste = ScatterND<reduction = "add">(no_taste, row_places, interests)

    products = Mul(taste, candidate)
    match = ReduceSum<keepdims = 0>(products, one)
    lure = Mul(discount, slope)
    logit = Sum(match, lure, bias)
    score = Sigmoid(logit)
}
"""


def train(rng, visits=4000, steps=300):
    items = SHELVES * SHELF_ITEMS
    shelf, item, discount = rng.integers(SHELVES, size=visits), rng.integers(items, size=visits), rng.random(visits) / 2
    viewed = (np.arange(items) // SHELF_ITEMS == shelf[:, None]) & (rng.random((visits, items)) < 0.4)
    clicked = rng.random(visits) < np.where(item // SHELF_ITEMS == shelf, 0.55, 0.03) + discount / 3
    chosen = np.eye(items)[item]
    tastes, candidates = rng.normal(0, 0.1, (2, items, WIDTH))
    slope = bias = 0.0
    for _ in range(steps):
        taste, candidate = viewed @ tastes, chosen @ candidates
        logit = (taste * candidate).sum(1) + discount * slope + bias
        step = 3 * (clicked - 1 / (1 + np.exp(-logit))) / visits
        tastes += viewed.T @ (step[:, None] * candidate)
        candidates += chosen.T @ (step[:, None] * taste)
        slope, bias = slope + step @ discount, bias + step.sum()
    return {"tastes": tastes, "candidates": candidates, "slope": slope, "bias": bias}


def main():
    model = onnx.parser.parse_model(GRAPH)
    for name, values in train(np.random.default_rng(0)).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values, np.float32), name))
    onnx.save(model, HERE / "model.onnx")

    with (HERE / "rows.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    lists = [[int(item) for item in row["viewed"].split("|") if item] for row in rows]
    inputs = {
        "item": np.array([int(row["item"]) for row in rows]),
        "discount": np.array([row["discount"] for row in rows], np.float32),
        "viewed": np.array([item for items in lists for item in items]),
        "viewed_offsets": np.cumsum([0, *map(len, lists[:-1])]),
    }
    (scores,) = onnxruntime.InferenceSession(HERE / "model.onnx").run(None, inputs)
    (HERE / "scores.csv").write_text("".join(f"{line!s}\n" for line in ["score", *scores]))


if __name__ == "__main__":
    main()
