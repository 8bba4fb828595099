"""Mistakes in a command line, which end in status 2. A `check_` function is an option's callback."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields

from typer import BadParameter, Context

from woodstar.errors import WoodstarError
from woodstar.formats.quants import QUANTS


@contextmanager
def as_mistake(where: str | None = None) -> Iterator[None]:
    try:
        yield
    except WoodstarError as error:
        raise BadParameter(str(error), param_hint=where) from None


def check_text(argument: str | None) -> str | None:
    """Python keeps the bytes that the locale can't decode as lone surrogates. In an ASCII locale they may be UTF-8."""
    try:
        return argument and argument.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise BadParameter("it is not UTF-8 text. Check the terminal's encoding.") from None


def check_texts(arguments: list[str] | None) -> list[str | None] | None:
    return list(map(check_text, arguments)) if arguments else None


def check_stops(arguments: list[str] | None) -> list[str | None] | None:
    if "" in (arguments or ()):
        raise BadParameter("it is empty, and would stop before the first character.")
    return check_texts(arguments)


def check_number(number: float | None) -> float | None:
    """A range lets NaN through."""
    if number != number:
        raise BadParameter("it is not a number.")
    return number


def check_quant(recipe: str | None) -> str | None:
    if recipe is not None and recipe.lower() not in QUANTS:
        raise BadParameter(f"{recipe!r} is not one of {', '.join(QUANTS)}.")
    return recipe and recipe.lower()


def read_size(text: str | None) -> int | None:
    if text is None:
        return None
    from woodstar.store.sizes import parse_size

    with as_mistake():
        return parse_size(text, "it")


def read_cpus(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    from woodstar.runtime.topology import parse_affinity

    with as_mistake():
        return parse_affinity(text)


def check_size(text: str | None) -> str | None:
    read_size(text)
    return text


def check_cpus(text: str | None) -> str | None:
    read_cpus(text)
    return text


def check_object(argument: str | None) -> str | None:
    text = check_text(argument)
    try:
        if text is None or isinstance(json.loads(text), dict):
            return text
    except (ValueError, RecursionError):
        pass
    raise BadParameter("it must be a JSON object.")


def refuse_given(context: Context, reason: str, *unwanted: str | type, but: str = "") -> None:
    """No option is ignored in silence. Each of `unwanted` is a parameter's name, or a group of options."""
    names = {name for one in unwanted for name in ([one] if isinstance(one, str) else [x.name for x in fields(one)])}
    assert names <= context.params.keys()
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name in names - {but} and source is not None and source.name != "DEFAULT":
            flags = [flag for flag in (*option.opts, *option.secondary_opts) if flag.startswith("--")]
            raise BadParameter(reason, param_hint=" or ".join(map(repr, flags)))


def refuse_for(context: Context, kind: str, *unwanted: str | type, but: str = "") -> None:
    refuse_given(context, f"it does not apply to a {kind} model.", *unwanted, but=but)
