"""The ops that a user defines: a mapping from an op's type to a function, or a Python file that has one."""

import runpy
import traceback
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from woodstar.errors import WoodstarError

Ops: TypeAlias = Mapping[str, Callable[..., Any]]


def check_ops(ops: Any, where: str = "ops") -> Ops:
    """Anything that `dict` takes will do."""
    try:
        table = dict(ops)
    except (TypeError, ValueError):
        table = {None: None}
    if not all(isinstance(name, str) and callable(function) for name, function in table.items()):
        raise WoodstarError(f"{where} must map each op's type to a function, as in {{'Gelu': gelu}}, not {ops!r:.80}.")
    return table


def read_ops(files: Iterable[str]) -> Ops:
    """Runs each file, and takes its `OPS`."""
    ops: dict[str, Callable[..., Any]] = {}
    for file in files:
        ops |= check_ops(run_file(file, "OPS"), f"OPS in {file}")
    return ops


def run_file(file: str, name: str) -> Any:
    """What it defines under that name, which is also its option's."""
    if not Path(file).is_file():
        raise WoodstarError(f"{file} is not a file. --{name.lower()} takes a Python file that defines {name}.")
    try:
        return runpy.run_path(file).get(name)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        place = f"{file}, line {lines[-1]}," if lines else file
        raise WoodstarError(f"{place} raised {type(error).__name__}: {error}") from error
