"""`woodstar quantize` and `woodstar eval`."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.limits.cases import Attempt, command, growth, refusal

LICENSE = Path(__file__).parents[2] / "LICENSE"


def small_model(folder: Path, **config: int) -> Path:
    from tests.tiny_models import K_SIZES, tiny_model

    return tiny_model(**K_SIZES | {"max_position_embeddings": 512} | config).write_gguf(folder / "model.gguf")


def text_file(folder: Path, characters: int) -> Path:
    """The small model takes a token for each."""
    prose = LICENSE.read_text()
    (path := folder / "text.txt").write_text((prose * (characters // len(prose) + 1))[:characters])
    return path


def quantizing(folder: Path, model: Path, *options: object) -> Attempt:
    return command("quantize", model, "-o", folder / "out.gguf", *options)


@refusal("quantize: the calibration text", says="over 16,000,000 characters")
def long_calibration_text(folder: Path) -> Iterator[Attempt]:
    yield quantizing(folder, small_model(folder), "--calibration", text_file(folder, 16_000_001))


@refusal("quantize: calibration tokens", says="--calibration-tokens")
def many_calibration_tokens(folder: Path) -> Iterator[Attempt]:
    yield quantizing(folder, small_model(folder), "--calibration", LICENSE, "--calibration-tokens", 2**22 + 1)


@refusal("quantize: memory for calibration", says="needs over .* of memory")
def calibration_beyond_memory(folder: Path) -> Iterator[Attempt]:
    options = "--calibration", text_file(folder, 2**22), "--calibration-tokens", 2**22
    yield quantizing(folder, small_model(folder, intermediate_size=32768, num_hidden_layers=1), *options)


@refusal("quantize: the smallest size", says="The smallest size is")
def tiny_size(folder: Path) -> Iterator[Attempt]:
    yield quantizing(folder, small_model(folder), "--size", "1k")


@refusal("eval: the text", says="over 16,000,000 characters")
def long_text(folder: Path) -> Iterator[Attempt]:
    yield command("eval", small_model(folder), "--text", text_file(folder, 16_000_001))


@growth("quantize: a recipe, by layers", usual=8, memory=1.2)
def recipe(folder: Path, layers: int) -> Iterator[Attempt]:
    yield quantizing(folder, small_model(folder, num_hidden_layers=layers, intermediate_size=4096))


@growth("quantize: calibration, by tokens", usual=16384)
def calibration(folder: Path, tokens: int) -> Iterator[Attempt]:
    options = "--calibration", text_file(folder, tokens), "--calibration-tokens", tokens
    yield quantizing(folder, small_model(folder), *options)


@growth("eval: chunks", usual=16, memory=1.2)
def chunks(folder: Path, count: int) -> Iterator[Attempt]:
    model = small_model(folder)
    yield command("eval", model, "--against", model, "--text", text_file(folder, 512 * count), "--chunks", count)
