import pytest

import woodstar
from tests.tiny_models import tiny_model


@pytest.fixture(scope="session")
def gguf(tmp_path_factory):
    return tiny_model("mixtral").write_gguf(tmp_path_factory.mktemp("gguf") / "model.gguf", "q8_0")


@pytest.fixture(scope="session")
def bundle(gguf):
    woodstar.compile(gguf, output=gguf.with_name("小 model.wsb"))
    return gguf.with_name("小 model.wsb")


@pytest.fixture(scope="session")
def llm(gguf):
    with woodstar.LLM(gguf) as llm:
        yield llm


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """The bundle of 18 MB of experts, which is enough for a real budget to page."""
    folder = tmp_path_factory.mktemp("large")
    model = tiny_model("granitemoe", num_local_experts=32, intermediate_size=256, residual_multiplier=0.1)
    woodstar.compile(model.write_gguf(folder / "model.gguf"), output=folder / "model.wsb")
    return folder / "model.wsb"
