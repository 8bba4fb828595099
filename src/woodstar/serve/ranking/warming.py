"""Runs a version before it gets requests, so that its first ones wait for no kernel, page or buffer."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from woodstar.errors import WoodstarError
from woodstar.formats.checksums import masked_crc
from woodstar.formats.inside import require_inside
from woodstar.ranking.batch.made_up import made_up_request
from woodstar.ranking.ranker import Ranker
from woodstar.serve.ranking import tf_calls
from woodstar.serve.ranking.calls import Call
from woodstar.serve.ranking.schema import MESSAGES

WARMUP_FILE = Path("assets.extra", "tf_serving_warmup_requests")
MAX_RECORDS = 1000  # TensorFlow Serving's limit

_HEAD = struct.Struct("<QI")  # of a TFRecord: its length, and the length's checksum


def warm(ranker: Ranker, model: Path) -> None:
    """A version that fails one of its own warm-up requests is broken."""
    file = model / WARMUP_FILE
    if file.exists():
        for number, record in enumerate(_records(require_inside(model, file)), 1):
            try:
                for call in _calls(ranker, MESSAGES["PredictionLog"].FromString(record)):
                    call.reply(ranker.run(call.inputs, signature=call.signature.name))
            except (WoodstarError, DecodeError) as error:
                raise WoodstarError(f"{file}, request {number}: {error}") from None
    else:
        for signature in ranker.signatures.values():
            with suppress(WoodstarError):  # the model may rightly refuse such a row
                ranker.run(made_up_request(signature, 1, 1), signature=signature.name)
    ranker.wait()


def _records(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        for _ in range(MAX_RECORDS):
            if not (head := file.read(_HEAD.size)):
                return
            length, checksum = _HEAD.unpack(head.ljust(_HEAD.size))
            record = file.read(min(length, size))
            if checksum != masked_crc([head[:8]]) or file.read(4) != masked_crc([record]).to_bytes(4, "little"):
                raise WoodstarError(f"{path} is cut short, damaged or compressed. It must be a plain TFRecord file.")
            yield record
        if file.read(1):
            raise WoodstarError(f"{path} has over {MAX_RECORDS:,} requests, the limit.")


def _calls(ranker: Ranker, log: Any) -> list[Call[Any]]:
    match log.WhichOneof("kind"):
        case "predict_log":
            return [tf_calls.predict(ranker.signatures, log.predict_log.request)]
        case "multi_inference_log":
            return tf_calls.tasks(ranker.signatures, log.multi_inference_log.request)
        case "classify_log" | "regress_log" as kind:
            return [tf_calls.on_examples(kind.removesuffix("_log"), ranker.signatures, getattr(log, kind).request)]
    raise WoodstarError("It is no log of Predict, Classify, Regress or MultiInference.")
