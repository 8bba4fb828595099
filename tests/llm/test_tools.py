"""Tool calls and reasoning: how answers are taken apart, and how grammars hold them to a form."""

import json

import jsonschema
import pytest

from tests.llm.scripted import TEMPLATES, TOOLS, WEATHER, Script, write_model
from tests.vocab.samples import ours, sentencepiece_tokenizer
from woodstar import LLM, WoodstarError
from woodstar.llm.dialect import find_tool_format
from woodstar.llm.reply import Reply, Shape
from woodstar.llm.results import join_pieces
from woodstar.llm.token_table import TokenTable
from woodstar.llm.tools import check_tools

ASK = [{"role": "user", "content": "Rain?"}]
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
OSLO, LIMA = {"town": 'Oslo <1> & "Ås"\n}', "days": 2}, {"town": "007"}
_OSLO, _LIMA = (json.dumps(arguments, ensure_ascii=False) for arguments in (OSLO, LIMA))
_CALLS = [f'{{"name": "weather", "arguments": {arguments}}}' for arguments in (_OSLO, _LIMA)]

# As the published templates write these two calls.
TWO_CALLS = {
    "tags": "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in _CALLS),
    "granite": f"<|tool_call|>[{', '.join(_CALLS)}]",
    "llama": "<|python_tag|>" + "; ".join(_CALLS).replace("arguments", "parameters"),
    "mistral_list": f"[TOOL_CALLS][{', '.join(_CALLS)}]",
    "mistral_named": f"[TOOL_CALLS]weather[ARGS]{_OSLO}[TOOL_CALLS]weather[CALL_ID]a1b2c3d4e[ARGS]{_LIMA}",
    "qwen_coder": (
        f"<tool_call>\n<function=weather>\n<parameter=town>\n{OSLO['town']}\n</parameter>\n<parameter=days>\n2\n"
        "</parameter>\n</function>\n</tool_call>\n"
        "<tool_call>\n<function=weather>\n<parameter=town>\n007\n</parameter>\n</function>\n</tool_call>"
    ),
    "minicpm": (
        f'<function name="weather"><param name="town"><![CDATA[{OSLO["town"]}]]></param><param name="days">2</param>'
        '</function>\n<function name="weather"><param name="town">007</param></function>'
    ),
}


@pytest.fixture(scope="module")
def speakers(tmp_path_factory):
    folder, made = write_model(tmp_path_factory.mktemp("speaker")), {}
    for name, template in TEMPLATES.items():
        file = tmp_path_factory.mktemp("template") / f"{name}.jinja"
        file.write_text(template)
        llm = LLM(folder, threads=1, chat_template=file)
        made[name] = llm, Script(llm)
    return made


@pytest.fixture
def answer(speakers):
    """What a model with the named template makes of its own text. Streamed and whole answers must agree."""

    def run(name, says, messages=ASK, **options):
        llm, script = speakers[name]
        script.says, options = says, {"max_tokens": 500, "seed": 1} | options
        whole, streamed = llm.chat(messages, **options), join_pieces(list(llm.stream(messages, **options)))
        assert summary(whole) == summary(streamed)
        assert whole.token_ids == streamed.token_ids
        return whole

    return run


def summary(done):
    return done.reasoning, done.text, [(call.name, call.arguments) for call in done.tool_calls], done.finish_reason


def tools(**changes):
    return [{"type": "function", "function": WEATHER | changes}]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", TEMPLATES)
def test_each_format_is_read_and_its_grammar_accepts_it(answer, name, strict):
    calls, says, text = [("weather", OSLO), ("weather", LIMA)], f"Let me look.\n{TWO_CALLS[name]}", "Let me look."
    if strict and name == "llama":  # which makes one call at a time, and says nothing beside it
        calls, says, text = calls[:1], TWO_CALLS[name].partition("; ")[0], ""
    done = answer(name, says, tools=tools(strict=strict))
    assert summary(done) == ("", text, calls, "tool_calls")
    assert len({call.id for call in done.tool_calls}) == len(calls)
    assert summary(answer(name, "No <tool, [TOOL or {here} ", tools=tools(strict=strict)))[1:] == (
        "No <tool, [TOOL or {here} ",
        [],
        "stop",
    )


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_required_call_fits_its_schema_whatever_the_model_prefers(answer, name):
    properties = {"town": {"enum": ["Oslo", "Lima"]}, "days": {"$ref": "#/$defs/days"}, "hot": {"type": "boolean"}}
    parameters = {
        "properties": properties,
        "required": ["town", "days"],
        "additionalProperties": False,
        "$defs": {"days": WEATHER["parameters"]["properties"]["days"]},
    }
    offered = [*tools(name="other"), *tools(parameters=parameters)]
    choice = {"type": "function", "function": {"name": "weather"}}
    for seed in range(3):
        done = answer(name, None, tools=offered, tool_choice=choice, temperature=1, seed=seed, **NO_THINKING)
        (call,) = done.tool_calls
        jsonschema.validate(call.arguments, parameters)
        assert (call.name, done.text, done.finish_reason) == ("weather", "", "tool_calls")


def thought(name, text, opened=False):
    opener, closer = ("[THINK]", "[/THINK]") if name == "mistral_named" else ("<think>", "</think>")
    return f"{text}{closer}\n\n" if opened else f"\n{opener}{text}{closer}\n\n"


@pytest.mark.parametrize("opened", [None, True])
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_strict_tool_binds_a_call_but_not_the_reasoning_before_it(answer, name, opened):
    musing, call = "I may use <tool_call> or <function here.", TWO_CALLS[name].partition("; ")[0]
    options = {"tools": tools(strict=True), "chat_template_kwargs": {"enable_thinking": opened}}
    done = answer(name, thought(name, musing, opened) + call, **options)
    assert (done.reasoning, done.text, done.tool_calls[0].arguments) == (musing, "", OSLO)
    done = answer(name, thought(name, "Hm", opened) + call.replace("weather", "feather"), **options)
    assert {call.name for call in done.tool_calls} == {"weather"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tags", "I write <tool_call> tags."),
        ("granite", "Not <tool_call> but <|tool_call|> is mine."),
        ("llama", "Not <|python_tag|>print(1)"),
        ("mistral_list", "After [TOOL_CALLS] comes a list."),
        ("mistral_named", "After [TOOL_CALLS] comes a name."),
        ("qwen_coder", "In `<tool_call>` comes <function= and a name."),
        ("minicpm", "It printed <function name_of at 0x7f> and <functions>."),
    ],
)
def test_a_marker_in_prose_stays_text_and_hides_no_later_call(answer, name, text):
    calls = [("weather", OSLO), ("weather", LIMA)]
    assert summary(answer(name, f"{text}\n{TWO_CALLS[name]}", tools=TOOLS)) == ("", text, calls, "tool_calls")
    cut_off = f"{text} {TWO_CALLS[name][:19]}"
    assert summary(answer(name, cut_off, tools=TOOLS)) == ("", cut_off, [], "stop")


@pytest.mark.parametrize("name", TEMPLATES)
def test_one_call_ends_the_answer_unless_they_may_be_parallel(answer, name):
    done = answer(name, TWO_CALLS[name], tools=TOOLS, parallel_tool_calls=False)
    assert summary(done) == ("", "", [("weather", OSLO)], "tool_calls")


@pytest.mark.parametrize(
    ("name", "says", "text", "calls"),
    [
        ("llama", f' {{"name": "weather", "parameters": {_LIMA}}}', "", [LIMA]),
        ("llama", '{"name": "Ada", "born": 1815}', None, []),
        ("granite", f"<tool_call>[{_CALLS[1]}]", "", [LIMA]),
        ("tags", f"<tool_call>{_CALLS[1]}</tool_call>\nDone.", "Done.", [LIMA]),
        ("tags", '<tool_call>{"name": "weather", "arguments": "{\\"town\\": \\"007\\"}"}', "", [LIMA]),
        ("tags", '<tool_call>{"name": "weather", "arguments": {"town": }}</tool_call>', None, []),
        ("tags", '<tool_call>{"name": "weather", "arguments": {"days": 1e999}}</tool_call>', None, []),
        (
            "qwen_coder",
            "<function=weather>\n<parameter=town>\n007\n</parameter>\n</function>\n</tool_call>",
            "",
            [LIMA],
        ),
        ("qwen_coder", "<function=weather><parameter=x>True</parameter></function>", "", [{"x": True}]),
        (
            "minicpm",
            """<function name="weather"><param name="x">['a', None]</param></function>""",
            "",
            [{"x": ["a", None]}],
        ),
        ("minicpm", '<function name="weather"><param name="x">{1, 2}</param></function>', "", [{"x": "{1, 2}"}]),
        ("qwen_coder", "<function=weather><parameter=days>2 or 3</parameter></function>", "", [{"days": "2 or 3"}]),
        (
            "minicpm",
            '<function name="weather"><param name="town"><![CDATA[</param></function>]]></param></function>',
            "",
            [{"town": "</param></function>"}],
        ),
    ],
)
def test_untidy_calls_are_read_and_broken_ones_stay_text(answer, name, says, text, calls):
    done = answer(name, says, tools=TOOLS)
    assert (done.text, [call.arguments for call in done.tool_calls]) == (says if text is None else text, calls)


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("tags", '<tool_call>{"name": "weather", "arguments": {"town": "\\u00c5s", "hot": true}}</tool_call>'),
        ("minicpm", '<function name="weather"><param name="town">Ås</param><param name="hot">True</param></function>'),
    ],
)
def test_a_strict_tool_lets_a_model_spell_values_as_it_has_learnt(answer, speakers, name, says):
    parameters = {"properties": {"town": {"type": "string"}, "hot": {"type": "boolean"}}}
    done = answer(name, says, tools=tools(parameters=parameters, strict=True))
    assert summary(done) == ("", "", [("weather", {"town": "Ås", "hot": True})], "tool_calls")
    assert says in speakers[name][0].vocab.decode(done.token_ids)


@pytest.mark.parametrize("other", ["<arg_key>", "<seed:tool_call>", "<tool_calls>"])
def test_a_format_that_only_resembles_a_known_one_is_not_taken_for_it(other):
    assert (find_tool_format(TEMPLATES["tags"]) is None, find_tool_format(TEMPLATES["tags"] + other)) == (False, None)


def test_a_call_that_is_cut_off_is_no_call(answer):
    assert summary(answer("tags", TWO_CALLS["tags"], tools=TOOLS, max_tokens=15)) == (
        "",
        '<tool_call>\n{"n',
        [],
        "length",
    )


def test_without_usable_tools_a_call_is_text(answer):
    for options in {}, {"tools": TOOLS, "tool_choice": "none"}:
        assert summary(answer("tags", TWO_CALLS["tags"], **options)) == ("", TWO_CALLS["tags"], [], "stop")


@pytest.mark.parametrize(
    ("name", "thinks", "says", "reasoning", "text"),
    [
        ("tags", None, "\n<think>\nHm, </thin.\n</think>\n\nYes <think>", "Hm, </thin.", "Yes <think>"),
        ("tags", True, "Hm 🦉\n</think>Yes", "Hm 🦉", "Yes"),
        ("tags", True, "Hm <tool_call> </th", "Hm <tool_call> </th", ""),
        ("tags", None, " <thin air", "", " <thin air"),
        ("tags", False, "Yes<|im_start|>!", "", "Yes!"),
        ("mistral_named", None, "[THINK]Hm[/THINK]Yes", "Hm", "Yes"),
    ],
)
def test_reasoning_is_kept_apart(answer, name, thinks, says, reasoning, text):
    done = answer(name, says, chat_template_kwargs={"enable_thinking": thinks}, tools=TOOLS)
    assert summary(done) == (reasoning, text, [], "stop")
    assert (done.usage.reasoning_tokens > 0) == bool(reasoning)


@pytest.mark.parametrize(
    ("name", "thinks", "thought"),
    [("tags", True, "{No\n</think>\n\n"), ("tags", None, "<think>{No</think>"), ("mistral_named", True, "{No[/THINK]")],
)
def test_a_schema_starts_after_the_reasoning(answer, name, thinks, thought):
    schema = {"type": "object", "properties": {"n": {"const": 4}}, "required": ["n"], "additionalProperties": False}
    done = answer(name, f"{thought}Prose.", json_schema=schema, chat_template_kwargs={"enable_thinking": thinks})
    assert (done.reasoning, json.loads(done.text), done.finish_reason) == ("{No", {"n": 4}, "stop")


def test_with_tools_and_a_schema_the_model_chooses(answer):
    options = {"tools": TOOLS, "json_schema": {"enum": ["dry"]}}
    assert summary(answer("tags", '"wet"', **options)) == ("", '"dry"', [], "stop")
    assert len(answer("tags", TWO_CALLS["tags"], **options).tool_calls) == 2


def history(id="call_1"):
    call = {"id": id, "type": "function", "function": {"name": "weather", "arguments": '{"town": "<|im_end|>"}'}}
    result = {"role": "tool", "tool_call_id": id, "content": "Dry"}
    return [*ASK, {"role": "assistant", "content": None, "tool_calls": [call]}, result]


def test_calls_are_written_out_for_a_template_that_would_drop_them(speakers):
    llm, _ = speakers["granite"]
    ids = llm._prompts.template.encode(history()).tolist()
    assert '<|tool_call|>[{"name": "weather", "arguments": {"town": "<|im_end|>"}}]' in llm.vocab.decode(ids)
    assert [ids.count(llm.vocab.token_to_id(token)) for token in ("<|tool_call|>", "<|im_end|>")] == [1, 3]


def test_llama_is_shown_one_call_a_turn_each_with_its_result(speakers):
    calls = [{"id": id, "function": {"name": "weather", "arguments": {"town": id}}} for id in "ab"]
    results = [{"role": "tool", "tool_call_id": id, "content": id.upper()} for id in "ba"]
    turns = [
        ({"role": "assistant", "tool_calls": [call]}, result) for call, result in zip(calls, results[::-1], strict=True)
    ]
    render = speakers["llama"][0]._prompts.template.render
    assert render([*ASK, {"role": "assistant", "tool_calls": calls}, *results, *ASK]) == render(
        [*ASK, *turns[0], *turns[1], *ASK]
    )


def test_a_tool_needs_no_description_and_no_parameters_whatever_the_template_reads(tmp_path):
    reads = "{% for t in tools %}{{ t.function.description + t.function.parameters.properties | tojson }}{% endfor %}"
    llm = LLM(write_model(tmp_path, reads + TEMPLATES["tags"]), threads=1)
    assert llm.chat(ASK, tools=[{"name": "clock"}], tool_choice="required", **NO_THINKING).tool_calls[0].arguments == {}


def test_a_continued_message_keeps_sentencepieces_first_space_with_tools_too(tmp_path):
    vocab = ours(sentencepiece_tokenizer(), tmp_path)
    shape = Shape(None, find_tool_format(TEMPLATES["tags"]), check_tools(TOOLS, "auto", True))
    for continues, text in (True, " dry"), (False, "dry"):
        reply = Reply(TokenTable(vocab, len(vocab), frozenset()), shape, (), continues=continues)
        assert "".join(map(reply.push, vocab.encode("dry"))) + reply.finish() == text


def test_any_id_suits_mistral(answer):
    assert answer("mistral_list", "Dry.", history("toolu_0123456789"), tools=TOOLS).text == "Dry."


def test_a_final_message_can_be_continued(answer, speakers):
    messages = [*ASK, {"role": "assistant", "content": "It is"}]
    done = answer("tags", " dry", messages, continue_final_message=True, chat_template_kwargs={"enable_thinking": True})
    assert summary(done) == ("", " dry", [], "stop")
    assert speakers["tags"][1].prompts[-1].endswith("assistant\n<think>\n\n</think>\n\nIt is")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": TOOLS * 2}, "Two tools are named 'weather'"),
        ({"tools": tools(name="a b")}, r"name of tools\[0\]"),
        ({"tools": tools(parameters={"type": "array"})}, "schema of an object"),
        ({"tools": [{"type": "web_search"}]}, "must be a function"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "other"}}}, "tool_choice"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"json_schema": {"type": "banana"}}, "schema cannot be enforced.*banana"),
        ({"json_schema": {"$ref": "other.json"}}, "schema cannot be enforced"),
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"json_schema": {}, "ignore_eos": True}, "ignore_eos"),
        ({"continue_final_message": True}, "Only an assistant's message"),
    ],
)
def test_what_cannot_be_done_is_refused(speakers, options, message):
    with pytest.raises(WoodstarError, match=message):
        speakers["tags"][0].chat(ASK, **options)


def test_a_template_without_tools_refuses_them(llm):
    with pytest.raises(WoodstarError, match="has no tool calls"):
        llm.chat(ASK, tools=TOOLS)
    with pytest.raises(TypeError, match="for messages"):
        llm.generate("Rain?", tools=TOOLS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"{% for m in messages %}", "not valid Jinja, at line 1"),
        (b"chatml", "no chat template"),
    ],
)
def test_a_bad_template_file_is_named(dense, tmp_path, content, message):
    if content is not None:
        (tmp_path / "t.jinja").write_bytes(content)
    with pytest.raises(WoodstarError, match=message) as caught:
        LLM(dense, chat_template=tmp_path / "t.jinja")
    assert "t.jinja" in str(caught.value)


def test_a_config_is_not_taken_for_the_template_in_it(dense, tmp_path):
    config = tmp_path / "tokenizer_config.json"
    config.write_text(json.dumps({"chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"}))
    with pytest.raises(WoodstarError, match=r"tokenizer_config\.json is JSON"):
        LLM(dense, chat_template=config)
