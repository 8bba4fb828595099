import pytest

from tests.tiny_models import tiny_model
from woodstar import LLM


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    return tiny_model("llama").write_folder(tmp_path_factory.mktemp("dense"))


@pytest.fixture(scope="session")
def moe(tmp_path_factory):
    return tiny_model("qwen3_moe").write_folder(tmp_path_factory.mktemp("moe"))


@pytest.fixture(scope="session")
def windowed(tmp_path_factory):
    return tiny_model("mistral", sliding_window=21).write_folder(tmp_path_factory.mktemp("windowed"))


@pytest.fixture(params=["dense", "moe", "windowed"])
def any_model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def llm(dense):
    with LLM(dense, threads=1) as llm:
        yield llm


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WOODSTAR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
