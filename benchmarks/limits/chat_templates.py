"""Chat templates, which come with a model and are code."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.limits.cases import Attempt, refusal

_TWICE = "{%% set s = namespace(a=%s) %%}{%% for i in range(99) %%}{%% set s.a = %s %%}{%% endfor %%}"
_TEMPLATES = {
    "time, in loops": ("{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}", "ran for"),
    "time, in one operator": ("{{ 9 ** (9 ** 9) }}", "ran for"),
    "time, while compiling": ("{{ 1 | round(-1000000000) }}", "ran for"),
    "memory, at once": ("{{ 'a' | center(10000000000) }}", "1,000 MB of memory"),
    "memory, by doubling": (_TWICE % ("'a'", "s.a ~ s.a"), "1,000 MB of memory|ran for"),
    "the text that it writes": ("{% for i in range(99999) %}{{ 'a' * 99999 }}{% endfor %}", "wrote more than"),
    "a range": ("{{ range(100001) }}", "Range too big"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deep"),
    "nesting": ("{{ " + "(" * 100_000, "too deep"),
}


def _rendering(source: str, folder: Path, content: str = "Hello") -> Iterator[Attempt]:
    from woodstar.runtime.chat_sandbox import render

    yield lambda: render(source, {"messages": [{"role": "user", "content": content}]}, "#", "model", date_percent=None)


for _name, (_source, _says) in _TEMPLATES.items():
    refusal(f"chat template: {_name}", says=_says)(partial(_rendering, _source))


@refusal("chat template: its input", says="the limit is 32,000,000")
def large_input(folder: Path) -> Iterator[Attempt]:
    yield from _rendering("", folder, "a" * 32_000_000)


@refusal("chat template: its size", says="the limit is 1,000,000")
def large_source(folder: Path) -> Iterator[Attempt]:
    from woodstar.llm.chat import read_template_file

    (file := folder / "template.jinja").write_text("a" * 1_000_001)
    yield lambda: read_template_file(file)
