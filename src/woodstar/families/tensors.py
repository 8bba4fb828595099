"""What is known of a decoder's tensors by their names, which are GGUF's, and the checks that they are all there."""

from collections.abc import Collection, Mapping
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.formats.checkpoint import Tensor

Shape = tuple[int, ...]

EMBEDDING = "token_embd.weight"
OUTPUT = "output.weight"


def is_expert_stack(name: str) -> bool:
    return name.endswith("_exps.weight")


def require_tensor(path: Path, tensors: Mapping[str, Tensor], name: str, shape: Shape) -> Tensor:
    if name not in tensors:
        raise WoodstarError(
            f"{path} lacks the tensor {name}, of shape {list(shape)}, which its settings call for. Get the model again."
        )
    if tensors[name].shape != shape:
        raise WoodstarError(
            f"{path}: the tensor {name} has shape {list(tensors[name].shape)}, but the model's settings call for "
            f"{list(shape)}. The weights and the settings do not belong together: get the model again."
        )
    return tensors[name]


def refuse_unused(path: Path, family: str, unused: Collection[str]) -> None:
    """To leave out a part of a model would give wrong answers."""
    if unused:
        others = f" and {len(unused) - 1} more" if len(unused) > 1 else ""
        raise WoodstarError(
            f"{path} has the tensor {min(unused)!r:.80}{others}, which a {family} model with its settings does not "
            "use. Either the settings do not belong to these weights, or it is a variant that Woodstar cannot run."
        )
