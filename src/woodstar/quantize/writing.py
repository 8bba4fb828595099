"""Rounds every tensor, and writes the file."""

from pathlib import Path
from typing import TYPE_CHECKING

from woodstar.formats.blocks import Bytes
from woodstar.formats.checkpoint import Checkpoint
from woodstar.formats.gguf_writer import GgufLayout, GgufWriter
from woodstar.formats.whole_file import writing_whole
from woodstar.progress import Bar, note
from woodstar.quantize.compensation import Guide
from woodstar.quantize.guides import Guided, Importance, each_piece, round_piece, without_calibration
from woodstar.quantize.workers import Each
from woodstar.store.space import require_disk

if TYPE_CHECKING:
    from woodstar.quantize.calibration import Calibration
    from woodstar.quantize.layers import Layer


def write_model(
    path: Path,
    source: Checkpoint,
    result: Checkpoint,
    importance: Importance,
    calibration: "Calibration | None",
    each: Each,
) -> None:
    """`result` has the metadata and the types, and `source` the values."""
    layout, waiting = GgufLayout(result), dict.fromkeys(source.tensors)
    require_disk(f"Writing {path}", layout.size, path.parent, "Choose another folder, or a smaller size.")
    bar = Bar("Quantizing", sum(tensor.nbytes for tensor in source.tensors.values()))
    with writing_whole(path) as file, bar:
        writer = GgufWriter(file, layout, result.tensors)

        def write_piece(name: str, first_row: int, rows: Bytes, guide: Guide) -> None:
            writer.put(name, first_row, round_piece(source, name, rows, result.tensors[name].type, guide).blocks)

        def write(guided: Guided) -> None:
            for size in each_piece(source, guided, write_piece, each):
                bar.advance(size)
            for name in guided.names:
                waiting.pop(name, None)

        def write_layer(calibration: "Calibration", layer: "Layer", rounded: set[str]) -> None:
            weights = calibration.model.load(layer, each, only_inputs=layer is calibration.model.layers[-1])
            for guided in calibration.through(layer, weights, rounded):
                write(guided)

        if calibration:
            types = {name: tensor.type for name, tensor in result.tensors.items()}
            rounded = {x for x, type in types.items() if type.block_values > 1 and type != source.tensors[x].type}
            for layer in calibration.model.layers:
                write_layer(calibration, layer, rounded)
        for name in list(waiting):
            write(without_calibration(name, importance))
    if calibration:
        _warn_of(calibration.unreached, "the calibration text", " Give a longer text, or --soft-routing.")
    silent = {name: [i for i, row in enumerate(rows) if not row.any()] for name, rows in importance.items()}
    _warn_of({name: experts for name, experts in silent.items() if experts}, "the importance matrix's text", "")


def _warn_of(unreached: dict[str, list[int]], text: str, advice: str) -> None:
    experts = {(name.split(".")[1], expert) for name, numbers in unreached.items() for expert in numbers}
    if experts:
        name, numbers = next(iter(unreached.items()))
        others = f", and {len(experts) - 1:,} more," if len(experts) > 1 else ""
        note(f"Expert {numbers[0]} of {name}{others} got nothing from {text}, and so got plain rounding.{advice}")
