"""The manual has every public name, and names nothing that is missing. For C, the header is the reference."""

import re

import pytest

from tests.manual.pages import PAGES, ROOT, code_in
from tests.surface.c_names import header
from tests.surface.listing import recorded

SURFACE = recorded()
CODE = {page: code_in(page) for page in PAGES}
SNIPPETS = [snippet for snippets in CODE.values() for snippet in snippets]
WORDS = {word for snippet in SNIPPETS for word in re.findall(r"\w+|(?<![\w-])--?\w[\w-]*", snippet)}
WORDS |= {word for snippet in SNIPPETS for word in re.findall(r"\w+", snippet)}
FLAG = r"(?<![\w-])--?[a-z][\w-]*"
# A name for each line of a section.
NAMES = {
    "Python": r"(\w+)(?:=.*\)|\([^.].*|\(\)|: \w+)?$",
    "Users' ops and patterns": r"^\w+\.(\w+)",
    "Commands": rf"({FLAG})(?=$| [^a-z]| for )| ([a-z]\w*)(?=$| [^a-z-])|^(woodstar)$",
    "woodstar-run": rf" ({FLAG})",
    "Keys of --json": r"(\w+)$",
    "Environment": r"(\w+)",
    "gRPC": r"(\w+)$",
    "Metrics": r"woodstar_(\w+)",
    "Ray application": r"(\w+)$",
}


def name_in(section, line):
    return next(filter(None, re.search(NAMES[section], line).groups()))


@pytest.mark.parametrize("section", NAMES)
def test_every_public_name_is_in_the_manual(section):
    names = {name_in(section, line): line for line in SURFACE[section]}
    wanted = [name for name in names if not name.startswith("__")]
    assert [names[name] for name in wanted if name not in WORDS and f"woodstar_{name}" not in WORDS] == []


def plain(path):
    """The manual's MODEL is a name with any version or label."""
    return re.sub(r"(\{name\}|NAME|MODEL)(/versions/\{version\}|/labels/\{label\})?", "*", path)


def test_the_manual_has_the_routes():
    served = {plain(line.split()[1]) for line in SURFACE["HTTP"]} - {"/page.js", "/page.css"}
    paths = (re.fullmatch(r"(?:GET |POST )?(/\S*|:\w+)", one) for page in CODE if "serve" in page for one in CODE[page])
    named = {plain(path[1] if path[1][0] == "/" else f"/v1/models/MODEL{path[1]}") for path in paths if path}
    assert named - {"/v1"} == served


def test_the_manuals_command_lines_have_real_flags():
    flags = {}
    for line in SURFACE["Commands"] + SURFACE["woodstar-run"]:
        if command := re.match(r"woodstar(-run|( [a-z]+)*)", line):
            flags.setdefault(command[0], {"--help"}).update(re.findall(FLAG, line))
    commands = "|".join(sorted(flags, key=len, reverse=True))
    wrong, count = [], 0
    for snippet in SNIPPETS:
        for command, rest in re.findall(rf"(?:^|\$\(|\| |bin/)({commands})(?= |$)((?:(?! -- |[|)#]).)*)", snippet):
            count += 1
            wrong += (f"{command} {flag}" for flag in re.findall(FLAG, rest) if flag not in flags[command])
    assert count > 50 and wrong == []

    # A flag on its own may also be a benchmark's, or another program's that a page compares with.
    known = set().union(*flags.values())
    known.update(*(re.findall(r'"(--[\w-]+)"', file.read_text()) for file in (ROOT / "benchmarks").rglob("*.py")))
    alone = {flag for snippet in SNIPPETS if snippet.startswith("--") for flag in re.findall(r"--[\w-]+", snippet)}
    assert {flag for flag in alone - known if "_" not in flag} == set()


def test_the_manuals_python_names_exist():
    known = {re.match(r"[\w.]+", line)[0] for line in SURFACE["Python"]} | {"__all__"}
    owners = {"woodstar": "", "llm": "LLM.", "vocab": "Vocab.", "program": "Program."}
    owners |= {name: f"{name}." for name in known if "." not in name}
    code = "\n".join(snippet for snippet in SNIPPETS if "import" not in snippet)
    used = re.findall(rf"(?<![\w./-])({'|'.join(owners)})\.(\w+)\b(?![./])", code)
    # Files, and keys of a GGUF file.
    others = {"h", "hpp", "txt", "tsv", "py", "md", "family"}
    assert len(used) > 30
    assert {
        f"{owner}.{name}" for owner, name in used if owners[owner] + name not in known and name not in others
    } == set()


def names_in(files, pattern):
    return {name for file in files for name in re.findall(pattern, file.read_text())}


def test_the_manuals_c_names_exist():
    pattern = r"\b(?:ws_\w*[a-z0-9]|WS_\w*[A-Z0-9])\b"
    public = set(re.findall(pattern, header())) | names_in([ROOT / "CMakeLists.txt"], pattern)
    private = names_in([*(ROOT / "native").rglob("*.[ch]"), *(ROOT / "native").rglob("*.txt")], pattern)
    for page, snippets in CODE.items():
        known = public if page in ("docs/embedding.md", "docs/vocab-c.md") else public | private
        assert set(re.findall(pattern, " ".join(snippets))) - known == set(), page


def test_the_manuals_variables_exist():
    for_tests = names_in((ROOT / "tests").rglob("*.py"), r'environ(?:\.get\(|\[)"(WOODSTAR_\w+)')
    assert {word for word in WORDS if word.startswith("WOODSTAR_")} - for_tests - set(SURFACE["Environment"]) == set()
