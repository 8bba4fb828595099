"""The bodies of TensorFlow Serving's REST API."""

from typing import Any

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.signature import TensorSpec
from woodstar.ranking.requests import choose_outputs, choose_signature
from woodstar.serve.fields import JsonObject, parse_object
from woodstar.serve.ranking import tf_calls
from woodstar.serve.ranking.calls import Arrays, Call, input_spec
from woodstar.serve.ranking.json_tensors import as_bytes, dump, from_lists, is_base64, to_lists
from woodstar.serve.ranking.schema import MESSAGES
from woodstar.serve.ranking.tf_calls import Signatures


def predict(signatures: Signatures, body: bytes) -> Call[bytes]:
    """The answer has the request's form: `instances` are rows, and `inputs` are columns."""
    given = parse_object(body, allow_nan=True)
    signature = choose_signature(signatures, given.get("signature_name") or None)
    wanted = choose_outputs(signature, given.get("output_filter") or ())
    specs, by_row = {spec.name: spec for spec in signature.inputs}, "instances" in given
    if by_row == ("inputs" in given):
        raise WoodstarError("The body must have either instances or inputs.")
    columns = _columns(given["instances"], specs) if by_row else _named(given["inputs"], specs)

    def reply(results: Arrays) -> bytes:
        chosen = {name: results[name] for name in wanted or results}
        if by_row and (
            len({array.shape[:1] for array in chosen.values()}) > 1 or not min(map(np.ndim, chosen.values()))
        ):
            raise WoodstarError("The outputs have no common number of rows. Send inputs in place of instances.")
        lists = {name: to_lists(array, as_base64=name.endswith("_bytes")) for name, array in chosen.items()}
        if len(lists) == 1:
            return dump({"predictions" if by_row else "outputs": lists.popitem()[1]})
        if by_row:
            return dump(
                {"predictions": [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]}
            )
        return dump({"outputs": lists})

    return Call(signature, {name: from_lists(x, input_spec(specs, name)) for name, x in columns.items()}, reply)


def _is_named(value: object) -> bool:
    return isinstance(value, dict) and not is_base64(value)


def _named(inputs: Any, specs: dict[str, TensorSpec]) -> JsonObject:
    if _is_named(inputs):
        return dict(inputs)
    if len(specs) != 1:
        raise WoodstarError(f"The model has {len(specs)} inputs, so they must be given by name, in an object.")
    return dict.fromkeys(specs, inputs)


def _columns(instances: Any, specs: dict[str, TensorSpec]) -> JsonObject:
    if not isinstance(instances, list) or not instances:
        raise WoodstarError("instances must be a list of one or more rows.")
    if not _is_named(instances[0]):
        return _named(instances, specs)
    names = instances[0].keys()
    for number, instance in enumerate(instances):
        if not isinstance(instance, dict) or instance.keys() != names:
            raise WoodstarError(f"Instance {number} does not have the same inputs as the first.")
    return {name: [instance[name] for instance in instances] for name in names}


def on_examples(method: str, signatures: Signatures, body: bytes) -> Call[bytes]:
    given = parse_object(body, allow_nan=True)
    if not isinstance(given.get("examples"), list):
        raise WoodstarError("The body must have a list of examples.")
    examples = tf_calls.with_context(list(map(_example, given["examples"])), _example(given.get("context", {})))
    call = tf_calls.METHODS[method](signatures, given.get("signature_name") or "", examples)
    show = _classifications if method == "classify" else _regressions
    return Call(call.signature, call.inputs, lambda results: dump({"results": show(call.reply(results))}))


def _example(features: object) -> bytes:
    """A value's spelling gives its type, so a float feature must be written 1.0 and not 1."""
    if not isinstance(features, dict):
        raise WoodstarError("An example, or a context, must be an object of features.")
    example = MESSAGES["Example"]()
    for name, value in features.items():
        values, feature = value if isinstance(value, list) else [value], example.features.feature[name]
        kinds = set(map(type, values))
        if not kinds:
            continue
        if kinds <= {str, dict}:
            feature.bytes_list.value.extend(as_bytes(item, name) for item in values)
        elif kinds <= {int, bool} and min(values) >= -(2**63) and max(values) < 2**63:
            feature.int64_list.value.extend(map(int, values))
        elif kinds == {float}:
            feature.float_list.value.extend(values)
        else:
            raise WoodstarError(f"The feature {name!r:.80} must be all strings, all 64-bit integers or all floats.")
    return bytes(example.SerializeToString())


def _classifications(result: Any) -> object:
    rows = [row.classes for row in result.classifications]
    labels = to_lists(np.array([[one.label for one in row] for row in rows], object))
    scores = to_lists(np.array([[one.score for one in row] for row in rows], np.float32))
    return [list(zip(*pair, strict=True)) for pair in zip(labels, scores, strict=True)]


def _regressions(result: Any) -> object:
    return to_lists(np.array([one.value for one in result.regressions], np.float32))
