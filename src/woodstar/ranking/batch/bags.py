"""Features that have a list for each row: which of a model's inputs carry them, and how those are filled."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import Bag, Signature
from woodstar.ranking.batch.table import Indices, positions, starts_of
from woodstar.ranking.requests import unknown

# By role: the endings of the names that usually have it.
_ENDINGS = {
    "indices": ("indices",),
    "shape": ("shape", "dense_shape"),
    "splits": ("splits", "row_splits"),
    "offsets": ("offsets",),
    "lengths": ("lengths", "row_lengths"),
    "weights": ("weights",),
}
_LAYOUTS = ("indices", "splits", "offsets", "lengths")
_SEPARATORS = "_/."


def find_bags(signature: Signature, declarations: Iterable[str]) -> list[Bag]:
    """Those that the user declares, then those that the model does, then those that the inputs' names suggest."""
    ranks = {spec.name: len(spec.shape) for spec in signature.inputs}
    declared = [bag for text in declarations for bag in _parse(text, ranks)]
    bags: list[Bag] = []
    taken: set[str] = set()
    for bag in (*declared, *signature.bags, *filter(None, (_guess(name, ranks) for name in ranks))):
        if bag.values not in taken:
            bags.append(bag)
            taken.update(inputs_of(bag))
    return bags


def inputs_of(bag: Bag) -> list[str]:
    return [bag.values, *filter(None, (getattr(bag, role) for role in _ENDINGS))]


def structure(bag: Bag, counts: Indices) -> dict[str, NDArray[Any]]:
    """The inputs that say which values belong to which row."""
    made = {}
    if bag.indices:
        made[bag.indices] = np.stack([np.repeat(np.arange(len(counts)), counts), positions(counts)], axis=1)
    if bag.shape:
        made[bag.shape] = np.array([len(counts), counts.max(initial=0)])
    if bag.splits:
        made[bag.splits] = np.concatenate([[0], counts.cumsum()])
    if bag.offsets:
        made[bag.offsets] = starts_of(counts)
    if bag.lengths:
        made[bag.lengths] = counts
    return made


def _guess(values: str, ranks: dict[str, int]) -> Bag | None:
    name = re.sub(f"[{_SEPARATORS}]values$", "", values)
    roles = {
        role: other
        for role, endings in _ENDINGS.items()
        for other in (name + separator + ending for separator in _SEPARATORS for ending in endings)
        if ranks.get(other) == (2 if role == "indices" else 1)
    }
    return Bag(name, values, **roles) if ranks[values] == 1 and any(role in roles for role in _LAYOUTS) else None


def _parse(text: str, ranks: dict[str, int]) -> list[Bag]:
    """`VALUES:ROLE=INPUT,ROLE=INPUT`, where a * stands for the same text in each name."""
    match = re.fullmatch(rf"(.+?):((?:{'|'.join(_ENDINGS)})=.+)", text)
    roles = dict(part.partition("=")[::2] for part in match[2].split(",")) if match else {}
    if not match or not set(roles) <= set(_ENDINGS) or not any(role in roles for role in _LAYOUTS):
        raise WoodstarError(
            f"--bag {text} is not like 'ids:offsets=starts'. It needs one of the roles {', '.join(_LAYOUTS)}, "
            "and may add shape and weights."
        )
    pattern = re.compile("(.*)".join(map(re.escape, match[1].split("*", 1))))
    bags = []
    for found in filter(None, map(pattern.fullmatch, ranks)):
        names = {role: name.replace("*", "".join(found.groups())) for role, name in roles.items()}
        bags.append(replace(Bag(found[0], found[0]), **names))
    # The pattern may also match the inputs that it gives other roles, as `ids_*` does `ids_1_offsets`.
    others = {name for bag in bags for name in inputs_of(bag)[1:]}
    bags = [bag for bag in bags if bag.values not in others]
    for name in [name for bag in bags for name in inputs_of(bag)] or [match[1]]:
        if name not in ranks:
            raise unknown("input", name, ranks)
    return bags
