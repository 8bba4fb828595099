"""TensorFlow Serving's requests as calls. They come by gRPC, from a warm-up file, or with examples by REST."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import Signature
from woodstar.ranking.requests import choose_outputs, choose_signature, show_names
from woodstar.serve import settings
from woodstar.serve.ranking.calls import Allowance, Arrays, Call
from woodstar.serve.ranking.schema import MESSAGES
from woodstar.serve.ranking.tensor_protos import fill_proto, from_proto

Signatures = Mapping[str, Signature]

MAX_TASKS = 64
MAX_CONTEXT_BYTES = 4 * settings.MAX_BODY_BYTES  # of all its copies
_INPUTS, _CLASSES, _SCORES, _OUTPUTS = "inputs", "classes", "scores", "outputs"  # tf.saved_model's constants


def predict(signatures: Signatures, request: Any) -> Call[Any]:
    """Its reply is the response, without a `model_spec`."""
    signature = choose_signature(signatures, request.model_spec.signature_name or None)
    wanted, allowance = choose_outputs(signature, request.output_filter), Allowance()

    def reply(results: Arrays) -> Any:
        response = MESSAGES["PredictResponse"]()
        for name in wanted or results:
            fill_proto(response.outputs[name], results[name])
        return response

    return Call(signature, {name: from_proto(name, x, allowance) for name, x in request.inputs.items()}, reply)


def classify(signatures: Signatures, name: str, examples: NDArray[Any]) -> Call[Any]:
    """Its reply is a ClassificationResult."""
    signature = _signature(signatures, name, "classify", (_CLASSES, _SCORES))

    def reply(results: Arrays) -> Any:
        classes, scores = results.get(_CLASSES), results.get(_SCORES)
        shape = (results[_CLASSES] if scores is None else scores).shape
        classes = np.full(shape, b"", object) if classes is None else classes
        scores = np.zeros(shape, np.float32) if scores is None else scores
        fits = len(shape) == 2 and shape[0] == len(examples) and classes.shape == shape
        if not fits or classes.dtype != object or scores.dtype != np.float32:
            raise WoodstarError("To classify, the classes must be strings and the scores float32: [examples, classes].")
        result = MESSAGES["ClassificationResult"]()
        for labels, values in zip(classes.tolist(), scores.tolist(), strict=True):
            add = result.classifications.add().classes.add
            for label, score in zip(labels, values, strict=True):
                add(label=label, score=score)
        return result

    return Call(signature, {_INPUTS: examples}, reply)


def regress(signatures: Signatures, name: str, examples: NDArray[Any]) -> Call[Any]:
    """Its reply is a RegressionResult."""
    signature = _signature(signatures, name, "regress", (_OUTPUTS,))

    def reply(results: Arrays) -> Any:
        values = results[_OUTPUTS]
        if values.shape not in ((len(examples),), (len(examples), 1)) or values.dtype != np.float32:
            raise WoodstarError("To regress, the outputs must be float32: [examples] or [examples, 1].")
        return MESSAGES["RegressionResult"](regressions=[{"value": value} for value in values.ravel().tolist()])

    return Call(signature, {_INPUTS: examples}, reply)


METHODS: dict[str, Callable[[Signatures, str, NDArray[Any]], Call[Any]]] = {"classify": classify, "regress": regress}


def on_examples(method: str, signatures: Signatures, request: Any) -> Call[Any]:
    return METHODS[method](signatures, request.model_spec.signature_name, _examples_in(request.input))


def tasks(signatures: Signatures, request: Any) -> list[Call[Any]]:
    """Those of a MultiInferenceRequest."""
    if not 0 < len(request.tasks) <= MAX_TASKS or len({task.model_spec.name for task in request.tasks}) > 1:
        raise WoodstarError(f"A request has 1 to {MAX_TASKS} tasks, all for one model.")
    calls, examples = [], _examples_in(request.input)
    for task in request.tasks:
        family, _, method = task.method_name.rpartition("/")
        if family != "tensorflow/serving" or method not in METHODS:
            raise WoodstarError(f"{task.method_name!r:.80} is not tensorflow/serving/classify or its regress.")
        calls.append(METHODS[method](signatures, task.model_spec.signature_name, examples))
    return calls


def with_context(examples: Sequence[bytes], context: bytes) -> NDArray[Any]:
    """Messages that follow each other are merged, so an example's own feature wins over the context's."""
    if not examples:
        raise WoodstarError("The request has no examples.")
    if len(examples) * len(context) > MAX_CONTEXT_BYTES:
        raise WoodstarError(f"With the context in each, the examples are over {MAX_CONTEXT_BYTES:,} bytes.")
    return np.array([context + example for example in examples], object)


def _examples_in(input: Any) -> NDArray[Any]:
    if input.HasField("example_list"):
        return with_context(input.example_list.examples, b"")
    return with_context(input.example_list_with_context.examples, input.example_list_with_context.context)


def _signature(signatures: Signatures, name: str, method: str, outputs: Sequence[str]) -> Signature:
    signature = choose_signature(signatures, name or None)
    takes, gives = ([spec.name for spec in specs] for specs in (signature.inputs, signature.outputs))
    if takes != [_INPUTS] or not set(gives) & set(outputs):
        raise WoodstarError(
            f"To {method}, a signature takes 'inputs' and gives {' or '.join(map(repr, outputs))}. "
            f"{signature.name!r} takes {show_names(takes)} and gives {show_names(gives)}. Use predict."
        )
    return signature
