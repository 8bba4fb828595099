"""Uses each part of an installed Woodstar once. It needs only the wheel and a C compiler: cibuildwheel runs it."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
QUESTION = "Why is the sky blue?"


def output(*command):
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout.decode(errors="replace")


def woodstar(*arguments):
    return output(BIN / "woodstar", *arguments)


def main(folder):
    model, bundle = ROOT / "tests/surface/fixtures/quantized-3.gguf", folder / "model.wsb"
    asking = "-p", QUESTION, "-n", 8, "--temperature", 0, "--ignore-eos"
    ids = json.loads(woodstar("run", model, *asking, "--json"))["token_ids"]
    assert len(ids) == 8

    woodstar("compile", model, "-o", bundle)
    assert list(map(int, output(BIN / "woodstar-run", bundle, *asking, "--ids").split())) == ids

    woodstar("vocab", "convert", model, "-o", vocab := folder / "model.vocab.lz4")
    for linking in ["--libs"], ["--libs", "--static"]:
        output(
            "cc",
            ROOT / "examples/vocab_encode.c",
            *woodstar("config", "--cflags", *linking).split(),
            "-o",
            folder / "a",
        )
        assert output(folder / "a", vocab, QUESTION).split() == woodstar("vocab", "encode", model, QUESTION).split()

    assert "libwoodstar_malloc" in woodstar("malloc", "--", "cat", "/proc/self/maps")
    package = Path(woodstar("config", "--prefix").strip()).parent
    assert package.is_relative_to(sys.prefix) and (package / "serve/page/index.html").is_file()
    output(sys.executable, "-c", "import woodstar.serve.supervisor")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
    print("The wheel works.")
