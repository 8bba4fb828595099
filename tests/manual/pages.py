"""The README and the guides, taken apart."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}
_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    code: str

    def commands(self):
        """Of a shell block."""
        return [line.strip() for line in self.code.replace("\\\n", " ").splitlines() if line.strip()]


def blocks_in(page):
    text = PAGES[page]
    return [Block(page, text.count("\n", 0, found.start(2)) + 1, *found.groups()) for found in _FENCED.finditer(text)]


def prose_in(page):
    return _FENCED.sub("", PAGES[page])


def code_in(page):
    """Each span of code, and each line of a block."""
    spans = [" ".join(span.replace(r"\|", "|").split()) for span in re.findall(r"`([^`]+)`", prose_in(page))]
    return spans + [line for block in blocks_in(page) for line in block.commands()]
