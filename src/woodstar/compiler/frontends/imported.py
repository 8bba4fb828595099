"""What the frontend of a ranking model returns."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from woodstar.formats.extent import Extent
from woodstar.formats.signature import Signature


@dataclass(frozen=True)
class Imported:
    """`module` has an entry for each signature, with its name and with its inputs and outputs in order.

    `weights` are by their names in the IR. An extent is mapped in place, and an array is saved beside the plan.
    """

    module: ModuleOp
    signatures: dict[str, Signature]
    weights: dict[str, Extent | NDArray[Any]]
