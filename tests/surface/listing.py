"""Lists the public surface, a promise to a line. `python -m tests.surface.listing` records additions in surface.txt."""

import sys
from pathlib import Path

from tests.surface import c_names, commands, python_names, server

FILE = Path(__file__).with_name("surface.txt")
PREFACE = """\
# Woodstar's public surface. No line here may go or change; a new option, field or value is a new line.
# `python -m tests.surface.listing` records additions.
"""
SECTIONS = {
    "Python": python_names.api,
    "Users' ops and patterns": python_names.builder,
    "Commands": commands.flags,
    "woodstar-run": commands.runner_flags,
    "Keys of --json": commands.json_keys,
    "Environment": commands.variables,
    "HTTP": server.routes,
    "gRPC": server.methods,
    "Metrics": server.metrics,
    "Ray application": server.ray_arguments,
    "C functions": c_names.prototypes,
    "C values and layouts, on 64-bit Linux": c_names.values,
    "C++": c_names.classes,
    "Exported symbols": c_names.symbols,
}


def recorded():
    parts = (part.splitlines() for part in FILE.read_text().split("\n## ")[1:])
    return dict.fromkeys(SECTIONS, ()) | {title: list(filter(None, lines)) for title, *lines in parts}


def found(section):
    return list(dict.fromkeys(SECTIONS[section]()))


def broken(promised, lines):
    return [line for line in promised if line not in lines]


if __name__ == "__main__":
    now = {section: found(section) for section in SECTIONS}
    if gone := [line for section, lines in recorded().items() for line in broken(lines, now.get(section, ()))]:
        sys.exit("\n  ".join(["Nothing was recorded, since these have gone or changed:", *gone]))
    FILE.write_text("\n".join([PREFACE, *("\n".join([f"## {title}", *lines, ""]) for title, lines in now.items())]))
