"""`woodstar inspect` for a ranking model."""

from collections.abc import Sequence

from woodstar.cli import output
from woodstar.formats.signature import TensorSpec
from woodstar.ranking.batch.bags import find_bags, inputs_of
from woodstar.ranking.loading import load
from woodstar.ranking.mapping import MappedFiles
from woodstar.ranking.recipe import Recipe
from woodstar.ranking.user_ops import read_ops
from woodstar.store import resolve_ranking
from woodstar.store.ranking_names import ranking_format
from woodstar.store.sizes import show_size


def show_signatures(model: str, ops: Sequence[str], as_json: bool) -> None:
    source = resolve_ranking(model)
    prepared = load(source, Recipe(read_ops(ops)), {}, MappedFiles())
    size, kind = sum(weight.nbytes for weight in prepared.weights), ranking_format(source.path)
    if as_json:
        signatures = {
            name: {"inputs": list(map(_as_json, each.inputs)), "outputs": list(map(_as_json, each.outputs))}
            for name, each in prepared.signatures.items()
        }
        output.write_json({"model": source.name, "format": kind, "weights_bytes": size, "signatures": signatures})
        return
    for signature in prepared.signatures.values():
        notes = {name: f"of the list {bag.name}" for bag in find_bags(signature, ()) for name in inputs_of(bag)}
        notes |= {spec.name: "optional" for spec in signature.inputs if spec.default is not None}
        rows = [
            ("input", spec.name, spec.dtype, spec.show_shape(), notes.get(spec.name, "")) for spec in signature.inputs
        ]
        rows += [
            ("feature", x.name, x.dtype, x.show_shape(), f"in {spec.name}{', optional' * (x.default is not None)}")
            for spec in signature.inputs
            for x in spec.features
        ]
        rows += [("output", spec.name, spec.dtype, spec.show_shape(), "") for spec in signature.outputs]
        output.write_table([(f"Signature {signature.name}",)])
        output.write_table(rows, indent="  ")
        output.write("\n")
    output.write(f"{source.name}: {kind}, with {show_size(size)} of weights.\n")


def _as_json(spec: TensorSpec) -> dict[str, object]:
    fields = {"name": spec.name, "dtype": spec.dtype, "shape": spec.shape, "optional": spec.default is not None}
    return {**fields, "features": list(map(_as_json, spec.features))} if spec.features else {**fields}
