"""OpenAI's /v1/embeddings, and /v1/rerank as Jina, Cohere and llama-server have it."""

import asyncio
import base64
from abc import ABC, abstractmethod
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from woodstar.errors import WoodstarError
from woodstar.llm.encoder import Results
from woodstar.llm.encoder_texts import Text
from woodstar.llm.prompts import PromptTooLong
from woodstar.serve.bodies import json_response, to_json
from woodstar.serve.fields import CLIENT_LEFT, Fields, JsonObject, Unsupported, new_id, read_body, until_client_leaves
from woodstar.serve.language.encoder import EncoderModel
from woodstar.serve.metrics import Record
from woodstar.serve.refusals import Refusal
from woodstar.serve.site import Site

MAX_TEXTS = 2048  # in one request, as at OpenAI


class EncoderRequest(Fields, ABC):
    reranks: ClassVar[bool]
    texts_field: ClassVar[str]

    model: str | None = None
    truncate: bool = False

    @abstractmethod
    def texts(self, model: EncoderModel) -> list[Text]: ...

    @abstractmethod
    def answer(self, model: EncoderModel, results: Results) -> JsonObject: ...

    def _require_few(self, items: list[Any], least: int) -> list[Any]:
        if not least <= len(items) <= MAX_TEXTS:
            message = f"{self.texts_field} has {len(items):,} texts; it must have from {least} to {MAX_TEXTS:,}."
            raise Refusal(400, message, param=self.texts_field)
        return items


class Embeddings(EncoderRequest):
    reranks, texts_field = False, "input"
    unsupported: ClassVar[Unsupported] = {
        "truncate_prompt_tokens": (),
        "embed_dtype": ("float32",),
        "endianness": ("native", "little"),
    }

    input: str | list[Any]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1)] | None = None
    prompt_name: str | None = None
    # Other servers' switches. Each may only ask for what the model does anyway.
    add_special_tokens: bool | None = None
    normalize: bool | None = None
    embd_normalize: int | None = None

    def texts(self, model: EncoderModel) -> list[Text]:
        normalizes = model.encoder.rules.is_normalized
        own = {"add_special_tokens": True, "normalize": normalizes, "embd_normalize": 2 if normalizes else -1}
        for name, value in own.items():
            if getattr(self, name) not in (None, value):
                message = f"For {model.name}, {name} can only be {to_json(value)}."
                raise Refusal(400, message, code="unsupported_parameter", param=name)
        if (self.dimensions or 0) > (width := model.encoder.rules.width):
            raise Refusal(400, f"dimensions is {self.dimensions}, but {model.name} has {width}.", param="dimensions")
        is_one = isinstance(self.input, str) or any(isinstance(first, int) for first in self.input[:1])
        items = self._require_few([self.input] if is_one else list(self.input), 1)
        return model.encoder.texts.to_embed(items, self.prompt_name, self.truncate, called="input")

    def answer(self, model: EncoderModel, results: Results) -> JsonObject:
        if self.dimensions is not None and self.dimensions < results.shape[1]:
            results = results[:, : self.dimensions]
            if model.encoder.rules.is_normalized:
                results = results / np.maximum(np.linalg.norm(results, axis=1, keepdims=True), np.float32(1e-12))
        as_text = self.encoding_format == "base64"
        vectors = (base64.b64encode(row.tobytes()).decode() if as_text else row.tolist() for row in results)
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return {"object": "list", "data": data}


class Rerank(EncoderRequest):
    reranks, texts_field = True, "documents"
    unsupported: ClassVar[Unsupported] = {
        "truncate_prompt_tokens": (),
        "max_tokens_per_doc": (),
        "max_chunks_per_doc": (),
        "rank_fields": (["text"],),
    }

    query: str
    documents: list[Any]
    top_n: Annotated[int, Field(ge=0)] = 0  # which vLLM's clients send for all
    return_documents: bool = False

    def texts(self, model: EncoderModel) -> list[Text]:
        given = self._require_few(self.documents, 0)
        self.documents = [item.get("text", item) if isinstance(item, dict) else item for item in given]
        return model.encoder.texts.to_rerank(self.query, self.documents, self.truncate)

    def answer(self, model: EncoderModel, results: Results) -> JsonObject:
        best: list[int] = np.argsort(-results[:, 0], kind="stable")[: self.top_n or None].tolist()
        ranked: list[JsonObject] = [{"index": index, "relevance_score": float(results[index, 0])} for index in best]
        for entry in ranked if self.return_documents else ():
            entry["document"] = {"text": self.documents[entry["index"]]}
        return {"id": new_id("rerank-"), "object": "list", "results": ranked}


async def encode(site: Site, protocol: type[EncoderRequest], request: Request) -> Response:
    record: Record = request.scope["record"]

    def prepare(body: bytes) -> tuple[EncoderRequest, EncoderModel, list[Text]]:
        fields = protocol.parse(body)
        model = site.catalog.encoder(fields.model, reranks=protocol.reranks)
        record.model = model.name
        try:
            return fields, model, fields.texts(model)
        except PromptTooLong as error:
            raise Refusal(400, str(error), code="context_length_exceeded", param=protocol.texts_field) from None

    def respond(results: Results) -> Response:
        usage = {"prompt_tokens": count, "total_tokens": count}
        answer = fields.answer(model, model.encoder.require_finite(results))
        return json_response(answer | {"model": model.name, "usage": usage})

    with site.gate.hold():
        fields, model, texts = await asyncio.to_thread(prepare, await read_body(request.scope, request.receive))
        count = sum(len(text.tokens) for text in texts)
        record.counts = {"texts": len(texts), "prompt": count}
        work, leaving = (
            asyncio.create_task(model.encode(texts)),
            asyncio.create_task(until_client_leaves(request.receive)),
        )
        try:
            await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise Refusal(CLIENT_LEFT, "The client left.")
            return await asyncio.to_thread(respond, work.result())
        except WoodstarError as error:
            raise Refusal(500, str(error)) from None
        finally:
            work.cancel()
            leaving.cancel()
