import json
import os
import sys
from dataclasses import dataclass

import pytest

from tests.tiny_models import tiny_model
from woodstar import LLM
from woodstar.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def woodstar(capfd, monkeypatch, tmp_path):
    """Runs the command in this process, which is much quicker than starting one."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer replaces it

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["woodstar", *map(str, arguments)])
        (tmp_path / "stdin").write_bytes(stdin)
        capfd.readouterr()
        saved = os.dup(0)
        try:
            with (tmp_path / "stdin").open("rb") as file, pytest.raises(SystemExit) as exit:
                os.dup2(file.fileno(), 0)
                main()
        finally:
            os.dup2(saved, 0)
            os.close(saved)
        return Result(exit.value.code, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """It writes only small letters, and never ends an answer by itself."""
    tiny = tiny_model("mixtral", max_position_embeddings=1 << 20)
    head = tiny.weights["lm_head.weight"]
    letters = head[ord("a") : ord("n")].copy()
    head[:] = 0
    head[ord("a") : ord("n")], head[ord("n") : ord("z") + 1] = letters, -letters
    return tiny.write_gguf(tmp_path_factory.mktemp("models") / "小 model.gguf")


@pytest.fixture(scope="session")
def llm(model):
    with LLM(model) as llm:
        yield llm
