import numpy as np
import pytest

from tests.cli.conftest import woodstar  # noqa: F401
from tests.llm.published import TEXT
from tests.tiny_models import K_SIZES, tiny_model


@pytest.fixture(scope="session")
def shunning(tmp_path_factory):
    """A mixture whose routers never pick expert 3: one channel stays positive, and that expert is against it."""
    model = tiny_model("mixtral")
    model.weights["model.embed_tokens.weight"][:, 0] = 1
    for name, weight in model.weights.items():
        if name.endswith(".gate.weight"):
            weight[:, 0], weight[3, 0] = 0, -50
        if name.endswith(("o_proj.weight", "w2.weight")):
            weight[0] = 0
    return model.write_folder(tmp_path_factory.mktemp("shunning"))


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    """Its widths suit every type, and its inputs have columns of unequal size, as a trained model's do."""
    model = tiny_model(**K_SIZES | {"num_hidden_layers": 3, "intermediate_size": 256})
    for name, weight in model.weights.items():
        if name.endswith("norm.weight"):
            weight *= np.exp(np.random.default_rng(len(name)).standard_normal(weight.shape, np.float32)) / 3
    return model.write_folder(tmp_path_factory.mktemp("dense"), "bf16")


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text(" ".join(np.random.default_rng(0).choice(TEXT.split(), 250)))
    return path
