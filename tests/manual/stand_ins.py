"""A folder in which the names that the examples use mean tiny models. A path that exists wins over a hub name."""

import gzip
import json
import re
import shutil
import tarfile

from tests.encoders.cases import CASES
from tests.llm.scripted import write_model
from tests.manual.pages import ROOT, blocks_in
from tests.ranking.onnx_text import EXAMPLE
from tests.saved_models.graphs import ARCHIVE
from tests.tiny_models import tiny_model
from tests.vocab.training.corpora import HAN, prose
from woodstar import Vocab


def _folder(family):
    return lambda path: tiny_model(family, max_position_embeddings=4096).write_folder(path)


def _gguf(kind):
    return lambda path: tiny_model("mixtral", max_position_embeddings=4096).write_gguf(path, kind)


def _text(text):
    return lambda path: path.write_text(text)


def _versions(path):
    for number in "42", "43":
        (path / number).mkdir(parents=True)
        shutil.copy(EXAMPLE / "model.onnx", path / number)


def _saved_model(path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(
            path.parent, [one for one in archive if one.name.startswith("feature_columns_v1")], filter="data"
        )
    (path.parent / "feature_columns_v1/saved_model").rename(path)
    (path.parents[1] / "rows.csv").write_text("town,tags,item,amounts,price\nLima,a|b,3|9,0.5|2,1\n")


def _model_config(path):
    (block,) = (one for one in blocks_in("docs/serve-ranking.md") if one.code.startswith("model_config_list"))
    path.write_text(in_folder(block.code, path.parent))


def _vocabulary(path):
    Vocab.train([prose(300, 1)], size=300).save(path)


_MAKERS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": _folder("llama"),
    "openai-community/gpt2": _folder("llama"),
    "ibm-granite/granite-3.1-1b-a400m-instruct": _folder("granitemoe"),
    "sentence-transformers/all-MiniLM-L6-v2": CASES["bert"].write,
    "cross-encoder/ms-marco-MiniLM-L6-v2": CASES["bert_reranker"].write,
    "MODEL": _folder("mixtral"),
    **dict.fromkeys(["model.gguf", "a.gguf", "b.gguf", "granite-q8_0.gguf", "q4.gguf"], _gguf("q8_0")),
    "q3.gguf": _gguf("q4_0"),
    "model.onnx": lambda path: shutil.copy(EXAMPLE / path.name, path),
    "rows.csv": lambda path: shutil.copy(EXAMPLE / path.name, path),
    "export/3": _saved_model,
    "models/ranker": _versions,
    "models.config": _model_config,
    "prompts.csv": _text("id,prompt\n7,Name a bird.\n"),
    **dict.fromkeys(["notes.txt", "other.txt", "book.txt", "books.txt", "typical.txt"], _text(prose(300, 1))),
    "books/*.txt": lambda path: path.with_name("one.txt").write_text(prose(300, 2)),
    "web.jsonl.gz": lambda path: path.write_bytes(gzip.compress(json.dumps({"text": prose(300, 3)}).encode())),
    "chinese.txt": _text(prose(300, 4, HAN)),
    **dict.fromkeys(["live.vocab", "new.vocab", "gpt2.vocab", "tiny.h"], _vocabulary),
    "serve.py": _text("print('Served.')\n"),
    "examples": lambda path: shutil.copytree(ROOT / path.name, path),
    "docs/*.md": lambda path: shutil.copytree(ROOT / "docs", path.parent, dirs_exist_ok=True),
    "caller": write_model,
}


def in_folder(code, folder):
    """The one absolute path that a runnable example has."""
    return re.sub(r"(?<![\w/])/models/", f"{folder}/models/", code)


def furnish(folder, code):
    """Only with what the code names."""
    for name in "native", "CMakeLists.txt", "pyproject.toml":
        (folder / name).symlink_to(ROOT / name)
    for name, make in _MAKERS.items():
        if name in code:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            make(folder / name)
