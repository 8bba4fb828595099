"""What a chat template tells about its model's answers: how they mark reasoning, and how they call tools."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from woodstar.llm.tool_formats import ToolFormat

GEMMA_THOUGHT = "<|channel>thought", "<channel|>"
_THOUGHT_TAGS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"), GEMMA_THOUGHT)
_LOOKALIKES = ("<arg_key>", "<seed:tool_call>", "<tool_calls>")  # of formats that share markers with those below


class Thought(NamedTuple):
    """The tags around reasoning, and whether the prompt ends inside them or just after them."""

    opener: str
    closer: str
    open: bool
    closed: bool


# gpt-oss reasons in a message of its own; harmony.py has the rest.
HARMONY_NEXT, HARMONY_FINAL = "<|end|><|start|>assistant", "<|channel|>final<|message|>"
HARMONY = Thought("<|channel|>analysis<|message|>", HARMONY_NEXT, False, False)


def is_harmony(source: str) -> bool:
    return all(marker in source for marker in ("<|start|>", "<|channel|>", "<|message|>"))


def find_thought(source: str, prompt_end: str) -> Thought | None:
    end = prompt_end.rstrip()
    if is_harmony(source):
        return HARMONY._replace(closed=end.endswith(HARMONY.opener + HARMONY.closer))
    for opener, closer in _THOUGHT_TAGS:
        if opener in source or closer in source:
            return Thought(opener, closer, end.endswith(opener), end.endswith(closer))
    return None


def find_tool_format(source: str) -> "ToolFormat | None":
    """By the markers that the template writes, or tells the model to write."""
    from woodstar.llm import harmony, tool_formats, tool_literals, tool_sections, tool_xml

    if is_harmony(source):
        return harmony.Harmony()
    signs: tuple[tuple[tuple[str, ...], type[ToolFormat]], ...] = (
        (("<function=", "<parameter="), tool_xml.QwenCoder),
        (("<function name=", "<param name="), tool_xml.MiniCpm),
        (("[TOOL_CALLS]", "[ARGS]"), tool_formats.MistralNamed),
        (("[TOOL_CALLS]",), tool_formats.MistralList),
        (("<|tool_call>", '<|"|>'), tool_literals.Gemma),
        (("<start_function_call>",), tool_literals.FunctionGemma),
        (("<|tool_call_start|>",), tool_literals.Pythonic),
        (("List of tools: ", "<|im_start|>"), tool_literals.Pythonic),  # LFM2's, which never write a call
        (("<｜tool▁sep｜>", "```json"), tool_sections.DeepSeekFenced),
        (("<｜tool▁sep｜>",), tool_sections.DeepSeek),
        (("<|tool_call_argument_begin|>",), tool_sections.Kimi),
        (("<|tool|>", "<|/tool|>"), tool_formats.Phi),
        (("<|tool_call|>",), tool_formats.Granite),
        (("<tool_call>", "arguments"), tool_formats.JsonInTags),
        (("ipython", '"parameters"'), tool_formats.Llama),
    )
    if any(marker in source for marker in _LOOKALIKES):
        return None
    return next((kind() for markers, kind in signs if all(marker in source for marker in markers)), None)
