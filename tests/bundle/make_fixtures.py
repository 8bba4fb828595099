"""The models behind the committed bundles. Running this adds a pair for a new version of the format."""

import tempfile
from pathlib import Path

import numpy as np

import woodstar
from tests.ranking.onnx_text import save
from tests.tiny_models import tiny_model
from woodstar.formats.bundle import VERSION

FIXTURES = Path(__file__).with_name("fixtures")
HELLO = [{"role": "user", "content": "Hello"}]
REQUEST = {"ids": np.array([[0, 39, 7], [2, 2, 5]])}


def language_model(folder):
    rope = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64}
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    model = tiny_model("mixtral", **sizes, rope_scaling=rope | {"low_freq_factor": 1.0, "high_freq_factor": 4.0})
    return model.write_gguf(folder / "model.gguf", "q4_0")


def ranking_model(folder):
    table, dense = (
        np.random.RandomState(0).standard_normal(shape).astype(np.float32) for shape in ((40, 16), (16, 20))
    )
    text = """(int64[n, m] ids, float scale) => (float[n, 20] y) <int64[1] axes = {1}> {
        rows = Gather(table, ids)  sum = ReduceSum<keepdims = 0>(rows, axes)
        z = MatMul(sum, dense)  y = Mul(z, scale) }"""
    return save(folder, text, table=table, dense=dense, scale=np.float32(0.25))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        woodstar.compile(language_model(Path(name)), output=FIXTURES / f"language-{VERSION}.wsb")
        woodstar.compile(ranking_model(Path(name)), output=FIXTURES / f"ranking-{VERSION}.wsb")
