"""What Python code may use."""

import inspect
from dataclasses import fields, is_dataclass
from typing import get_args

import woodstar
from woodstar.compiler.builder import Builder
from woodstar.compiler.builder.public import METHODS
from woodstar.compiler.builder.tensor import Tensor
from woodstar.ranking.program import Interface, Port
from woodstar.vocab.batch import Batch
from woodstar.vocab.vocabulary import SpecialIds

# Results whose classes have no public name, each under the expression that gives one.
RESULTS = {
    "Vocab.encode_batch()": Batch,
    "Vocab.special_ids": SpecialIds,
    "Program.signatures[name]": Interface,
    "Program.signatures[name].inputs[index]": Port,
}
CONSTRUCTED = "LLM", "Program", "Pattern", "VocabSlot"
PROTOCOLS = "__enter__", "__exit__", "__len__"


def calls(name, function):
    """A line with the positional and the required arguments, and one for each optional keyword."""
    first, keywords = [], []
    for one in inspect.signature(function).parameters.values():
        shown = str(one.replace(annotation=one.empty))
        if one.name == "self" or one.name.startswith("_"):
            continue
        if one.kind == one.VAR_KEYWORD:
            (typed,) = get_args(one.annotation)
            keywords += (f"{key}=..." for key in typed.__annotations__)
        elif one.kind != one.KEYWORD_ONLY:
            first.append(shown)
        elif one.default is one.empty:
            first += [*["*"] * ("*" not in first), shown]
        else:
            keywords.append(shown)
    yield f"{name}({', '.join(first)})"
    yield from (f"{name}(..., {keyword})" for keyword in keywords)


def members(name, owner):
    if is_dataclass(owner):
        yield from (f"{name}.{field.name}" for field in fields(owner) if not field.name.startswith("_"))
    for key in sorted(key for base in owner.__mro__ if base.__module__ != "builtins" for key in vars(base)):
        if key in PROTOCOLS:
            yield f"{name}.{key}"
        elif not key.startswith("_"):
            value = getattr(owner, key)
            yield from calls(f"{name}.{key}", value) if inspect.isroutine(value) else [f"{name}.{key}"]


def api():
    for name in woodstar.__all__:
        value = getattr(woodstar, name)
        if inspect.isfunction(value) or name in CONSTRUCTED:
            yield from calls(name, value)
        elif issubclass(value, Exception):
            yield f"{name}: {value.__base__.__name__}"
        else:
            yield name
        if inspect.isclass(value):
            yield from members(name, value)
    for name, result in RESULTS.items():
        yield from members(name, result)


def builder():
    for name in METHODS:
        yield from calls(f"g.{name}", getattr(Builder, name))
    yield from (f"tensor.{name}" for name in vars(Tensor(None, None, ())) if not name.startswith("_"))
    yield from members("tensor", Tensor)
