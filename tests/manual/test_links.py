import os
import re

import pytest

from tests.manual.pages import PAGES, ROOT, code_in, prose_in


def links_in(page):
    """Each is a path from the project's root, and an anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "code", prose_in(page))):
        if "://" not in target:
            file, _, anchor = target.partition("#")
            yield os.path.relpath((ROOT / page).parent / file, ROOT) if file else page, anchor


def anchors_in(page):
    """As GitHub makes them. A repeated heading's anchor is numbered, so no link should rely on one."""
    headings = re.findall(r"^#+ (.*)", prose_in(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    assert [
        f"{file}#{anchor}"
        for file, anchor in links_in(page)
        if not (ROOT / file).exists() or (anchor and anchor not in anchors_in(file))
    ] == []


@pytest.mark.parametrize("page", PAGES)
def test_the_files_and_benchmarks_that_a_page_names_exist(page):
    code = "\n".join(code_in(page))
    files = re.findall(r"(?<![\w/.-])(?:src|tests|native|examples|benchmarks|docs)/[\w/.-]*\w(?![\w/.-]*[<*])", code)
    assert [file for file in files if not (ROOT / file).exists()] == []
    modules = [
        ROOT / name.replace(".", "/") for name in re.findall(r"python -m ((?:benchmarks|tests)[a-z_.]*)(?![\w.])", code)
    ]
    assert [x for x in modules if not (x.with_suffix(".py").exists() or (x / "__main__.py").exists())] == []


def test_the_readme_links_to_every_page():
    assert PAGES.keys() - {file for file, _ in links_in("README.md")} == {"README.md"}
