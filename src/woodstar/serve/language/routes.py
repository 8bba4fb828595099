"""The routes of language models, and those among them that generate nothing."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Annotated

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from woodstar.serve.bodies import json_response
from woodstar.serve.catalog import Catalog
from woodstar.serve.fields import Fields, JsonObject, ListOf, read_body
from woodstar.serve.language.anthropic import Messages
from woodstar.serve.language.ask import Adapter
from woodstar.serve.language.chat_completions import ChatCompletions
from woodstar.serve.language.embeddings import Embeddings, Rerank, encode
from woodstar.serve.language.exchange import Exchange
from woodstar.serve.language.responses import Responses
from woodstar.serve.language.text_completions import TextCompletions
from woodstar.serve.site import Site
from woodstar.vocab import token_bytes

MAX_TOKENIZED = 1_000_000  # characters or tokens

_PROTOCOLS: dict[str, type[Adapter]] = {
    "/v1/chat/completions": ChatCompletions,
    "/chat/completions": ChatCompletions,  # llama-server's clients often leave out the /v1
    "/v1/completions": TextCompletions,
    "/v1/responses": Responses,
    "/v1/messages": Messages,
}


def language_routes(site: Site) -> list[Route]:
    async def models(request: Request) -> Response:
        data = [model.describe() for model in site.catalog.text_models.values()]
        return json_response({"object": "list", "data": data, "has_more": False})

    async def compute(work: Callable[[Catalog, bytes], JsonObject], request: Request) -> Response:
        with site.gate.hold():
            body = await read_body(request.scope, request.receive)
            return await asyncio.to_thread(lambda: json_response(work(site.catalog, body)))

    quick = {"/v1/messages/count_tokens": _count_tokens, "/tokenize": _tokenize, "/detokenize": _detokenize}
    return [
        *(Route(path, Exchange(site, protocol), methods=["POST"]) for path, protocol in _PROTOCOLS.items()),
        *(Route(path, partial(compute, work), methods=["POST"]) for path, work in quick.items()),
        Route("/v1/embeddings", partial(encode, site, Embeddings), methods=["POST"]),
        Route("/v1/rerank", partial(encode, site, Rerank), methods=["POST"]),
        *(Route(path, models) for path in ("/v1/models", "/models")),
    ]


def _count_tokens(catalog: Catalog, body: bytes) -> JsonObject:
    ask = Messages(body).ask
    model = catalog.language_model(ask.model)
    return {"input_tokens": len(model.questions.read_chat(ask.messages or [], model.chat_options(ask.options))[0])}


class _Tokenize(Fields):
    model: str | None = None
    content: Annotated[str, Field(max_length=MAX_TOKENIZED)]
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


def _tokenize(catalog: Catalog, body: bytes) -> JsonObject:
    fields = _Tokenize.parse(body)
    model = catalog.with_tokenizer(fields.model)
    ids = model.llm.vocab.encode(fields.content, add_special=fields.add_special, parse_special=fields.parse_special)
    if not fields.with_pieces:
        return {"tokens": ids}
    entries = {id: {"id": id, "piece": _piece(token_bytes(model.llm.vocab, id))} for id in set(ids)}
    return {"tokens": [entries[id] for id in ids]}


def _piece(token: bytes) -> str | list[int]:
    try:
        return token.decode()
    except UnicodeDecodeError:
        return list(token)


class _Detokenize(Fields):
    model: str | None = None
    tokens: Annotated[ListOf[int], Field(max_length=MAX_TOKENIZED)]


def _detokenize(catalog: Catalog, body: bytes) -> JsonObject:
    fields = _Detokenize.parse(body)
    return {"content": catalog.with_tokenizer(fields.model).llm.vocab.decode(fields.tokens)}
