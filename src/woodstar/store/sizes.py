"""Sizes in bytes, as people read and type them."""

import re

from woodstar.errors import WoodstarError

_PREFIXES = "kMGTP"
_SIZE = re.compile(rf"\s*([0-9]{{1,20}}(?:\.[0-9]+)?)\s*(?:([{_PREFIXES}])(i)?)?B?\s*", re.IGNORECASE | re.ASCII)


def show_size(size: int) -> str:
    """Three digits and a decimal unit, such as `91.7 MB`."""
    rounded = float(f"{size:.3g}")
    power = min((len(str(int(rounded))) - 1) // 3, len(_PREFIXES))
    return f"{rounded / 1000**power:g} {_PREFIXES[power - 1]}B" if power else f"{size} B"


def parse_size(text: str, name: str) -> int:
    """`600M` and `1.5GB` are decimal, `4 GiB` is binary, and a plain number is bytes. `name` is for the message."""
    match = _SIZE.fullmatch(text)
    if match is None:
        raise WoodstarError(f"{name} is {text!r}, which is not a size. Write it like 600M, 1.5GB or 4GiB.")
    number, prefix, binary = match.groups()
    power = _PREFIXES.upper().index(prefix.upper()) + 1 if prefix else 0
    unit: int = (1024 if binary else 1000) ** power
    return round(float(number) * unit)
