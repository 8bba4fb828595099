"""Times a factorization machine with and without the pattern in pairs.py. Run it as `python gain.py`."""

import tempfile
import timeit

import numpy as np
import onnx
from pairs import PATTERNS

import woodstar

FIELDS, IDS, WIDTH, ROWS = 39, 10_000, 16, 256

model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 20]>
    machine (int64[rows, {FIELDS}] ids) => (float[rows, 1] score) <int64[1] fields = {{1}}> {{
        x = Gather(table, ids)
        first = Gather<axis = 1>(x, left)
        second = Gather<axis = 1>(x, right)
        products = Mul(first, second)
        pairs = ReduceSum<keepdims = 0>(products, fields)
        logit = MatMul(pairs, head)
        score = Sigmoid(logit)
    }}""")
random = np.random.default_rng(0)
left, right = np.triu_indices(FIELDS, 1)
table, head = random.standard_normal((IDS, WIDTH), np.float32) / 10, random.standard_normal((WIDTH, 1), np.float32)
for name, array in {"table": table, "head": head, "left": left, "right": right}.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ascontiguousarray(array), name))
request = {"ids": random.integers(IDS, size=(ROWS, FIELDS))}

with tempfile.TemporaryDirectory() as folder:
    onnx.save(model, path := f"{folder}/machine.onnx")
    plain, fused = woodstar.Program(path), woodstar.Program(path, patterns=PATTERNS)
    plain.wait()
    fused.wait()
    difference = np.abs(plain.run(request)["score"] - fused.run(request)["score"]).max()
    rounds = [[timeit.timeit(lambda p=p: p.run(request), number=5) / 5 for p in (plain, fused)] for _ in range(9)]
before, after = 1e3 * np.median(rounds, axis=0)
print(f"{ROWS} rows: {before:.3f} ms, and {after:.3f} ms with the pattern: {before / after:.0f} times as fast.")
print(f"The scores differ by at most {difference:.1e}.")
