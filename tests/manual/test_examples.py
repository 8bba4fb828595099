"""Runs the blocks of code in the README and the guides, a page at a time and in order, as they are written.

A new block that names a new file needs a stand-in for it. One that cannot run here needs a reason in NOT_RUN.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.bundle.programs import call
from tests.manual.pages import PAGES, blocks_in
from tests.manual.stand_ins import furnish, in_folder
from tests.runtime.replay import require
from woodstar.cli.config import PREFIX

# A pattern for a block's start, or for a command in a shell block.
NOT_RUN = {
    r"(sudo |pip install )": "It installs things",
    r"\. \.venv/bin/activate": "These tests have the command on their PATH already",
    r"make \w": "It builds Woodstar and runs these tests, as .ci/run does",
    r"(export RAY_|ray start|serve start|\S+ serve run|woodstar predict .* --ray )": "It needs a Ray cluster",
    r"\.venv/bin/(pip|pytest|python -m tests)": "It installs a fuzzer, or runs other tests",
    r"python -m benchmarks": "It takes minutes, and other engines; test_links.py checks that it exists",
    r"(cmake .*build/(arm|windows)\b|.* /mnt/c/|cd C:)": "tests/bundle builds and runs each platform, in minutes",
    r"(ONNX, SavedModel|47 +32 31)": "It is a diagram",
    r"(\d+ of \d+ rows within|woodstar malloc: )": "It is output",
    r"model_config_list": "It is the file that its page's --model-config example reads",
}
# No other program is started, so that a new example cannot change this machine.
PROGRAMS = r"woodstar |curl |cc |cmake |cd |git diff \||python serve|LD_PRELOAD=|\./\w|build/|\$\(woodstar config"

# What a page's Python takes for granted.
GIVEN = {
    "docs/text.md": """
import types, woodstar
texts, session = ["One", "and two"], types.SimpleNamespace(run=lambda outputs, inputs: inputs)
""",
    "docs/vocab-training.md": "import woodstar; from pathlib import Path; text = 'Good morning'",
    "docs/tools.md": """
import woodstar
from tests.llm.scripted import Script
llm = woodstar.LLM("caller")
asked = '<tool_call>{"name": "get_weather", "arguments": {"town": "Oslo"}}</tool_call>'
Script(llm).says = lambda prompt: "Clear." if "17 degrees" in prompt else asked
""",
}
# What follows a block that only defines something, by a word in it.
USES = {
    "OPS = ": """
import numpy, pathlib, woodstar
from tests.ranking.onnx_text import save
graph = '(int64[n] ids, int64[b] lengths) => (float[b, 2] y) { y = shop.PooledLookup<mode = "mean">(t, ids, lengths) }'
program = woodstar.Program(save(pathlib.Path(), graph, t=numpy.float32([[1, 2], [3, 6]])), ops=OPS)
assert program.run({"ids": [0, 1, 1], "lengths": [2, 1]})["y"].tolist() == [[2, 4], [3, 6]]
""",
    "PATTERNS = ": """
import numpy
x = numpy.random.default_rng(0).standard_normal((3, 4, 8))
numpy.testing.assert_allclose(PATTERNS[0].replace(numpy, x), PATTERNS[0].find(numpy, x))
""",
    "tool_choice=": "assert call.arguments == {'town': 'Oslo'}",
}
# What goes before and after a fragment of C, by a word in it.
AROUND = {
    "ws_vocab_acquire": (
        'ws_vocab *first; ws_vocab_slot *slot; if (ws_vocab_open("gpt2.vocab", NULL, &first)) return 1;'
        "if (ws_vocab_slot_new(first, &slot)) return 1;"
        "static char scratch[WS_VOCAB_ENCODE_SCRATCH]; int32_t ids[99]; size_t count;",
        "return status || !count;",
    ),
    "ws_vocab_open_memory": ("", "return status || ws_vocab_size(vocab) != 300;"),
}


def is_listed(text):
    return any(re.match(pattern, text) for pattern in NOT_RUN)


def runnable(block):
    if block.language != "sh":
        return "" if is_listed(block.code) else block.code
    return "\n".join(command for command in block.commands() if not is_listed(command))


def by_word(table, code, default):
    return next((value for word, value in table.items() if word in code), default)


def run_shell(block, code, folder, names):
    assert all(re.match(PROGRAMS, command) for command in code.splitlines())
    if "curl " in code:
        require("curl")
    code = code.replace(" && ", "\n")  # after `&&`, bash would go on past a failure
    script = Path(__file__).with_name("shell.bash").read_text() + f"set -x\n{in_folder(code, folder)}"
    call("bash", "-c", script, input=b"Hello\n")


def run_python(block, code, folder, names):
    exec(compile("\n" * (block.line - 1) + code, block.page, "exec"), names)
    exec(by_word(USES, code, ""), names)


def run_c(block, code, folder, names):
    compiler, header = {"c": ("cc", "woodstar.h"), "cpp": ("c++", "woodstar.hpp")}[block.language]
    includes = re.findall(r"^#include.*\n", code, re.MULTILINE)
    before, after = by_word(AROUND, code, ("", ""))
    body = f"{before}\n{re.sub('(?m)^#include.*', '', code)}\n{after}"
    source = folder / f"fragment.{block.language}"
    source.write_text(f"#include <{header}>\n{''.join(includes)}int main(void) {{ {body} }}\n")
    flags = ["-std=c++17"] * (block.language == "cpp") + [f"-I{PREFIX}/include", "-Wall", "-Werror"]
    call(compiler, *flags, source, PREFIX / "lib/libwoodstar.a", "-pthread", "-lm", "-o", folder / "fragment")
    call(folder / "fragment")


RUNNERS = {"sh": run_shell, "python": run_python, "c": run_c, "cpp": run_c}
WORK = {page: [(block, code) for block in blocks_in(page) if (code := runnable(block))] for page in PAGES}
QUICK = "docs/python.md", "docs/text.md", "docs/tools.md", "docs/predict.md"


@pytest.mark.parametrize(
    "page", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in WORK if WORK[x]]
)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("KEY", "secret")
    furnish(tmp_path, "\n".join([GIVEN.get(page, ""), *(code for _, code in WORK[page])]))
    exec(GIVEN.get(page, ""), names := {"__name__": "example"})
    for block, code in WORK[page]:
        RUNNERS[block.language](block, code, tmp_path, names)


def test_every_block_is_run_or_has_a_reason():
    for block, code in (pair for pairs in WORK.values() for pair in pairs):
        assert block.language in RUNNERS, f"{block.page}:{block.line}"
        if block.language == "sh":
            assert [line for line in code.splitlines() if not re.match(PROGRAMS, line)] == [], block.page


def test_every_reason_is_needed():
    blocks = [block for page in PAGES for block in blocks_in(page)]
    starts = [start for block in blocks for start in (block.commands() if block.language == "sh" else [block.code])]
    assert [pattern for pattern in NOT_RUN if not any(re.match(pattern, start) for start in starts)] == []
