"""What `mixed`'s ternary matrices cost. A cosine says how far a matrix moves, not how much the model minds."""

from collections.abc import Collection

from woodstar.convert.recipes import Choice, stored_types
from woodstar.convert.rounding import with_types
from woodstar.formats.blocks import BLOCK_TYPES, dequantize
from woodstar.quantize.divergence import probe_divergence
from woodstar.quantize.layers import LayeredModel
from woodstar.quantize.texts import Chunks
from woodstar.quantize.workers import Each


def compare_types(model: LayeredModel, names: Collection[str], chunks: Chunks, each: Each) -> dict[str, float]:
    """The mean KL divergence of a model in which only these matrices are rounded: to tq2_0, and to q4_k."""
    stored = stored_types(model.checkpoint.tensors)
    variants = {
        x: with_types(model.checkpoint, stored | dict.fromkeys(names, Choice(BLOCK_TYPES[x], "")))
        for x in ("tq2_0", "q4_k")
    }
    base = model.start(chunks)
    streams = {"": base}
    for layer in model.layers:
        weights = {"": model.load(layer, each)}
        changed = [name for name in layer.weights if name in names]
        for label, variant in variants.items():
            tensors = {name: variant.tensors[name] for name in changed}
            rounded = {name: dequantize(x.type, x.read_rows(0, x.rows)).reshape(x.shape) for name, x in tensors.items()}
            weights[label] = weights[""] | rounded
            if changed and label not in streams:
                streams[label] = base.copy()
        list(each(lambda work: model.run(*work), [(layer, x, weights[label]) for label, x in streams.items()]))
    logits = model.take_logits(base)
    return {label: probe_divergence(logits, model.take_logits(streams[label]), chunks) for label in variants}
