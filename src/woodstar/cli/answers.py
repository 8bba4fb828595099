"""Printing an answer as it comes, and how fast it came."""

from collections.abc import Generator
from typing import TYPE_CHECKING

from woodstar.cli import output
from woodstar.progress import note

if TYPE_CHECKING:
    from woodstar.llm import LLM, Piece, Usage


def print_stream(stream: "Generator[Piece, None, None]", pieces: "list[Piece]") -> None:
    """`pieces` collects what was printed, so that the caller has it even after Ctrl-C.

    Reasoning is no part of the result, so it goes to standard error.
    """
    thinking = False
    try:
        for piece in stream:
            pieces.append(piece)
            if piece.reasoning:
                note(piece.reasoning if thinking else f"Thinking: {piece.reasoning}", end="")
                thinking = True
            if piece.text:
                if thinking:
                    note("\n")
                    thinking = False
                output.write(piece.text)
    except KeyboardInterrupt as interrupt:
        stream.throw(interrupt)  # it keeps its state after Ctrl-C, but not when it is just closed
    finally:
        stream.close()
        if thinking:
            note("")
        elif pieces and not text_of(pieces).endswith("\n"):
            output.write("\n")


def text_of(pieces: "list[Piece]") -> str:
    return "".join(piece.text for piece in pieces)


def speeds(usage: "Usage") -> tuple[float | None, float | None]:
    """Tokens per second for the prompt and for decoding. The first new token comes out of the prompt's step."""
    read, decoded = usage.prompt_tokens - usage.cached_tokens, usage.completion_tokens - 1
    return (
        read / usage.prompt_seconds if usage.prompt_seconds else None,
        decoded / usage.decode_seconds if usage.decode_seconds else None,
    )


def describe_usage(usage: "Usage") -> str:
    prompt, decode = (f" at {speed:,.1f} tokens/s" if speed else "" for speed in speeds(usage))
    reused = f" ({usage.cached_tokens:,} more reused)" if usage.cached_tokens else ""
    return (
        f"Prompt: {output.counted(usage.prompt_tokens - usage.cached_tokens, 'token')}{prompt}{reused}. "
        f"Decode: {output.counted(usage.completion_tokens, 'token')}{decode}."
    )


def engine_facts(llm: "LLM") -> dict[str, object]:
    from woodstar.llm import internals

    return {
        "model": internals.name(llm),
        "threads": internals.threads(llm),
        "kernel_level": internals.kernel_level(llm),
    }


def describe_engine(llm: "LLM") -> str:
    from woodstar.llm import internals

    return f"{output.counted(internals.threads(llm), 'thread')}, kernel level {internals.kernel_level(llm)}"


def note_if_no_switch(llm: "LLM", think: bool | None) -> None:
    from woodstar.llm import internals

    if think is not None and not internals.has_thinking_switch(llm):
        flag = "--think" if think else "--no-think"
        note(f"The chat template of {internals.name(llm)} has no switch for thinking, so {flag} changes nothing.")


def note_if_cut_off(llm: "LLM", last: "Piece") -> None:
    usage = last.usage
    if last.finish_reason == "length" and usage and usage.prompt_tokens + usage.completion_tokens >= llm.context:
        note(f"The answer was cut off: the context of {llm.context:,} tokens is full.")
