"""Every command that writes. Its models are in `inputs`, and it writes in its working folder or in the cache."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.bundle.make_fixtures import ranking_model
from tests.faults.running import start
from tests.tiny_models import tiny_model

EXAMPLE = Path(__file__).parents[2] / "examples" / "ranking"
TEXT = " ".join(f"the inn {number} is in the north" for number in range(40))


@dataclass(frozen=True)
class Command:
    """`fills` are the kinds of entry that it leaves in the cache. Without `output`, it starts on an empty cache."""

    line: str
    output: str | None = None
    fills: tuple[str, ...] = ()
    is_timed: bool = False  # so it never prints the same twice


_RUN = "-t 1 --raw -p the_inn_is_in_the_north -n 6 --temperature 0"
_EVAL = "eval {0}/model.gguf -t 1 --text {0}/text.txt --against {0}/folder --chunks 2 --chunk-tokens 32 --json"
_PREDICT = "predict {0}/model.onnx -t 1 --input {0}/rows.csv"
COMMANDS = {
    "quantize": Command("quantize {0}/folder -t 1 --quant q4_0 -o out.gguf", "out.gguf"),
    "quantize to a size": Command("quantize {0}/folder -t 1 --size 100k --dry-run --json", fills=("sensitivity",)),
    "compile": Command("compile {0}/model.gguf -o out.wsb", "out.wsb"),
    "compile ranking": Command("compile {0}/model.onnx -o out.wsb", "out.wsb"),
    "migrate": Command("compile {0}/old.wsb -o out.wsb", "out.wsb"),
    "tune": Command("tune {0}/dense/model.onnx -t 1", fills=("program", "tuning"), is_timed=True),
    "predict": Command(_PREDICT, fills=("program",)),
    "predict csv": Command(f"{_PREDICT} --batch-size 4 -o out.csv", "out.csv"),
    "predict npz": Command(f"{_PREDICT} -o out.npz", "out.npz"),
    "predict parquet": Command(f"{_PREDICT} -o out.parquet", "out.parquet"),
    "vocab build": Command(
        "vocab build --input {0}/text.txt --output out.vocab --vocab-size 280", "out.vocab", (), True
    ),
    "vocab convert": Command("vocab convert {0}/folder -o out.json", "out.json"),
    "run": Command(f"run {{0}}/folder {_RUN}", fills=("plan", "weights", "vocabulary")),
    "prompt cache": Command(f"run {{0}}/model.gguf {_RUN} --prompt-cache state", "state", ("checksum",)),
    "routing": Command("inspect {0}/model.gguf -t 1 --routing the_inn -o routing.json", "routing.json"),
    "eval": Command(_EVAL, fills=("logits",)),
    "plot": Command(f"{_EVAL} --plot out.png", "out.png"),
    "download": Command(f"run owner/name {_RUN}"),
}


def make_inputs(folder):
    model = tiny_model("mixtral", num_hidden_layers=1, num_local_experts=3, intermediate_size=64)
    model.write_folder(folder / "folder", "bf16")
    model.write_gguf(folder / "model.gguf", "q4_0")
    (folder / "dense").mkdir()
    ranking_model(folder / "dense")
    (folder / "text.txt").write_text(TEXT)
    shutil.copy(EXAMPLE / "model.onnx", folder)
    shutil.copy(EXAMPLE / "rows.csv", folder)
    shutil.copy(Path(__file__).parents[1] / "bundle" / "fixtures" / "ranking-1.wsb", folder / "old.wsb")
    return folder


def starter(command, inputs, hub):
    """Every cache entry counts as large, which has the weaker check, and `predict` saves its parts from the first."""
    settings = {
        "woodstar.store.cache_folder:ALWAYS_CHECKED_BYTES": 0,
        "woodstar.ranking.batch.running:UNSAVED_SECONDS": 0,
        "woodstar.ranking.tuning:_ROUNDS": 1,
        "huggingface_hub.constants:ENDPOINT": hub.url,
        "huggingface_hub.constants:HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "huggingface_hub.constants:HF_HUB_OFFLINE": False,
        "huggingface_hub.constants:HF_HUB_DISABLE_TELEMETRY": True,
    }
    arguments = [word.format(inputs) for word in command.line.split()]

    def start_in(folder, cache, fault=None):
        folder.mkdir(exist_ok=True)
        environment = {"WOODSTAR_CACHE": str(cache), "HF_HUB_CACHE": str(cache / "hub"), "HF_TOKEN": "none"}
        return start(arguments, folder, environment=environment, settings=settings, fault=fault)

    return start_in
