"""Finds the variables that only a SavedModel's graph of Python objects ties to its checkpoint.

When `tf.saved_model.save` meets Keras 3 layers, its restore op fills copies of the variables that the signatures read.
`tf.saved_model.load` still runs such a model, because it goes by the objects that each function has captured.
"""

from google.protobuf.message import DecodeError

from woodstar.compiler.frontends.tensorflow.graph import CALLS, node_name
from woodstar.compiler.frontends.tensorflow.model import Model
from woodstar.formats.source_file import damaged
from woodstar.formats.tensorflow_schema import MESSAGES
from woodstar.formats.tensorflow_tensors import as_array


def checkpoint_keys(model: Model) -> dict[str, bytes]:
    """By the name of each variable's node."""
    if not model.object_graph:
        return {}
    _, (stored, *_) = model.variables.read(b"_CHECKPOINTABLE_OBJECT_GRAPH")
    try:
        saved, checkpoint = map(
            MESSAGES["ObjectGraph"].FromString, (model.object_graph, as_array(stored.values).item())
        )
    except (DecodeError, TypeError, ValueError):
        raise damaged(model.path, "its graph of objects can't be read") from None
    if [x.children for x in saved.nodes] != [x.children for x in checkpoint.nodes]:  # then their numbers differ too
        return {}
    keys = {
        number: value.checkpoint_key
        for number, each in enumerate(checkpoint.nodes)
        for value in each.attributes
        if value.name == "VARIABLE_VALUE"
    }
    found: dict[str, bytes] = {}
    for call in model.graph.node:
        if call.op in CALLS and (function := saved.concrete_functions.get(call.attr["f"].func.name)):
            inputs = [node_name(x) for x in call.input if not x.startswith("^")]
            captures = zip(reversed(inputs), reversed(function.bound_inputs), strict=False)
            found |= {name: keys[number] for name, number in captures if number in keys}
    return found
