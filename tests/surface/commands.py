"""What a shell script may use."""

import io
import json
import os
import re
from contextlib import chdir, redirect_stdout, suppress
from tempfile import TemporaryDirectory
from unittest.mock import patch

from typer.main import get_command

from tests.bundle.make_fixtures import language_model, ranking_model
from tests.bundle.programs import call, runner_on
from tests.ranking.onnx_text import EXAMPLE
from tests.runtime.replay import ROOT
from woodstar import WoodstarError
from woodstar.cli.app import COMMANDS, make_app, run_command
from woodstar.formats.quants import QUANTS

REPORTS = {
    "run": "run model.gguf -p a -n 1 -t 1",
    "inspect": "inspect model.gguf",
    "inspect --routing": "inspect model.gguf --routing a -t 1",
    "inspect RANKING": "inspect model.onnx",
    "bench": "bench model.gguf --prompt-tokens 2 -n 2 -r 1 -t 1",
    "bench RANKING": "bench model.onnx -r 1 -t 1",
    "tune": "tune model.onnx -t 1",
    "predict --expect": "predict EXAMPLE/model.onnx --input EXAMPLE/rows.csv --expect wrong.csv -t 1",
    "quantize": "quantize model.gguf --quant q4_0 --dry-run -t 1",
    "eval": "eval model.gguf --text EXAMPLE/rows.csv --chunks 2 --chunk-tokens 16 -t 1",
    "vocab build": "vocab build --input EXAMPLE/rows.csv -o my.vocab --special-token <s>",
    "vocab encode": "vocab encode my.vocab a",
    "vocab decode": "vocab decode my.vocab 1",
    "vocab explain": "vocab explain my.vocab <s>tent --parse-special",
    "cache list": "cache list",
}
# The keys of these objects are data.
TABLES = {"types", "metadata", "signatures", "products", "layers"}


def each_command(command=None, name="woodstar"):
    command = command or get_command(make_app(COMMANDS))
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from each_command(inner, f"{name} {word}")


def flags():
    for name, command in each_command():
        options = [one for one in command.params if one.param_type_name == "option"]
        words = [
            one.metavar if one.required or one.metavar.startswith("[") else f"[{one.metavar}]"
            for one in command.params
            if one not in options and one.metavar
        ]
        yield " ".join([name, *words, *(f"{one.opts[0]} {one.metavar}" for one in options if one.required)])
        for one in options:
            value = "" if one.is_flag else f" {(one.metavar or 'CHOICE').rstrip('.')}{'...' * one.multiple}"
            default = "" if one.default is None or one.default is False or one.required else f" = {one.default}"
            yield f"{name} {one.opts[0]}{value}{default}"
            yield from (f"{name} {alias} for {one.opts[0]}" for alias in one.opts[1:])
            yield from (f"{name} {opposite}" for opposite in one.secondary_opts)
            yield from (f"{name} {one.opts[0]} {choice}" for choice in getattr(one.type, "choices", ()))
    yield from (f"RECIPE {recipe}" for recipe in QUANTS)


def runner_flags():
    shown = call(*runner_on("host"), "--help").stdout.decode()
    for letter, flag, value in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)( [A-Z]+\b)?", shown, re.MULTILINE):
        yield f"woodstar-run {flag}{value}"
        yield from [f"woodstar-run {letter} for {flag}"] * bool(letter)


def keys_of(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from keys_of(item, f"{path}[]")
    elif isinstance(value, dict) and path != ".metadata":
        for key, item in value.items():
            inner = f"{path}.{'*' if path[1:] in TABLES else key}"
            yield from [inner] * (not inner.endswith("*"))
            yield from keys_of(item, inner)


def json_keys():
    lines = []
    with (
        TemporaryDirectory() as folder,
        chdir(folder),
        patch.dict(os.environ, WOODSTAR_CACHE=f"{folder}/cache"),
        patch("sys.excepthook"),  # Typer replaces it
    ):
        here = ROOT / folder
        language_model(here), ranking_model(here)
        (here / "wrong.csv").write_text("score\n" + "9\n" * 10)
        for name, line in REPORTS.items():
            with redirect_stdout(out := io.TextIOWrapper(io.BytesIO(), "utf-8")), suppress(SystemExit, WoodstarError):
                run_command([*(word.replace("EXAMPLE", str(EXAMPLE)) for word in line.split()), "--json"])
            assert out.buffer.getvalue(), f"woodstar {line} --json printed nothing"
            lines += (f"{name}: {key}" for key in keys_of(json.loads(out.buffer.getvalue())))
    return lines


def variables():
    files = *(ROOT / "src").rglob("*.py"), *(ROOT / "native").rglob("*.c")
    return sorted({name for file in files for name in re.findall(r'"(WOODSTAR_\w+)"', file.read_text())})
