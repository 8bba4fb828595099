"""What the frontend of a ranking model returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from woodstar.compiler.ir.core import Entry
from woodstar.formats.extent import Extent
from woodstar.formats.signature import Signature


@dataclass(frozen=True)
class Imported:
    """There is an entry for each signature, with its name and with its inputs and outputs in order.

    `weights` are by their names in the IR. An extent is mapped in place, and an array is saved beside the plan.
    `files` are those that the model refers to, beyond the ones that its name implies.
    """

    entries: list[Entry]
    signatures: dict[str, Signature]
    weights: dict[str, Extent | NDArray[Any]]
    files: tuple[Path, ...] = ()
