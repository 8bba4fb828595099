"""A shorthand for IR in tests: `f32[t, 4]` is a tensor type, `weight w: f32[8, 4]` a weight, and `{a b | ...}` a
scalar region over %a and %b whose statements are separated by `;` and whose last value is yielded."""

import re
from itertools import count

from woodstar.compiler.ir.core import entries
from woodstar.compiler.ir.dialect import parse

TENSOR = re.compile(r"\b[a-z]\w*\[[^\]]*\]")


def module(arguments, body):
    """One entry, `main`. The body's last line is its yield, where results named %next... are state."""
    inputs = [f'"{name}"' for name in re.findall(r"%(\w+): \w+\[", arguments)]
    outputs = [f'"out{i}"' for i, _ in enumerate(re.findall(r"%(?!next)", body.strip().splitlines()[-1]))]
    body = re.sub(r"weight (\w+):", r'%\1 = ws.weight() {tensor = "\1"} :', body)
    numbers = count()
    body = re.sub(r"\{([\w ]+)\|([^}]*)\}", lambda match: _region(match, next(numbers)), body)
    block = TENSOR.sub(r"!ws.tensor<\g<0>>", f"^start({arguments}):\n{body}")
    settings = f'sym_name = "main", inputs = [{", ".join(inputs)}], outputs = [{", ".join(outputs)}]'
    return parse(f"ws.entry() {{{settings}}} ({{ {block} }})")


def entry(arguments, body):
    return entries(module(arguments, body))[0]


def _region(match, number):
    """Statements are `name = function(names)`, or `name = number`."""
    names = match[1].split()
    lines = [f"^r{number}({', '.join(f'%r{number}{name}: f32' for name in names)}):"]
    for statement in filter(str.strip, match[2].split(";")):
        name, value = map(str.strip, statement.split("="))
        if "(" in value:
            function, operands = value.rstrip(")").split("(")
            value = f"ws.{function}({', '.join(f'%r{number}{x.strip()}' for x in operands.split(','))})"
        else:
            value = f"ws.literal() {{value = {value} : f32}}"
        lines.append(f"%r{number}{name} = {value}")
        names.append(name)
    return "{" + " ".join(lines) + f" ws.yield(%r{number}{names[-1]})}}"


def canonical(op):
    """The printed IR, with values numbered in order."""
    for inner in op.walk():
        inner.properties = dict(sorted(inner.properties.items()))
        blocks = [block for region in inner.regions for block in region.blocks]
        for named in [*inner.results, *blocks, *(argument for block in blocks for argument in block.args)]:
            named.name_hint = None
    return str(op)
