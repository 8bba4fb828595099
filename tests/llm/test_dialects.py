"""How Gemma, gpt-oss, DeepSeek, Kimi, LFM2 and Phi mark tool calls and reasoning."""

import json
from functools import cache

import jsonschema
import pytest

from tests.llm.scripted import TOOLS, WEATHER, Script, write_model
from tests.llm.test_tools import ASK, LIMA, NO_THINKING, OSLO, summary, tools
from woodstar import LLM, WoodstarError
from woodstar.bundle.chat_format import reduce_template
from woodstar.llm.results import join_pieces

# Those of DeepSeek, Kimi and FunctionGemma stay plain text, so that both kinds of marker are tested.
MARKERS = """<|channel> <channel|> <|tool_call> <tool_call|> <|"|> <|tool_call_start|> <|tool_call_end|> <|tool_call|>
<|/tool_call|> <|start|> <|channel|> <|message|> <|constrain|> <|end|> <|call|> <|return|>""".split()  # noqa: SIM905
SECTION, CALL, SEP, CALL_END, SECTION_END = (
    f"<｜tool▁{name}｜>" for name in ("calls▁begin", "call▁begin", "sep", "call▁end", "calls▁end")
)
NEXT, ANALYSIS, FINAL = "<|end|><|start|>assistant", "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"


def _template(call, start="", end="[assistant]"):
    calls = "{% for c in m.tool_calls %}{% set f = c.function %}" + call + "{% endfor %}" if call else ""
    return start + "{% for m in messages %}[{{ m.role }}]{{ m['content'] or '' }}" + calls + "{% endfor %}" + end


_SHOWN = "{{ tools | tojson if tools }}"
_DEEPSEEK_END = "{{ '<think>' if thinking is defined and thinking else '</think>' }}"
TEMPLATES = {
    "gemma4": _template(
        "<|tool_call>call:{{ f.name }}{{ '<|\"|>' }}<tool_call|>",
        _SHOWN,
        "<|turn>model\n{{ '<|channel>thought\\n<channel|>' if enable_thinking is false }}",
    ),
    "functiongemma": _template("<start_function_call>call:{{ f.name }}", _SHOWN),
    "lfm2": _template("", "<|im_start|>List of tools: " + _SHOWN),
    "deepseek": _template("{{ c['type'] + f.name + '" + SEP + "' + f['arguments'] + '.' }}", end=_DEEPSEEK_END),
    "deepseek_fenced": _template(
        "{% if m['content'] is none %}" + SEP + "{{ f.name }}```json{{ f['arguments'] + '```' }}{% endif %}"
    ),
    "kimi": _template("{{ c.id }}<|tool_call_argument_begin|>", _SHOWN + "{{ messages[-1].tool_call_id }}"),
    "phi": _template("", "{{ '<|tool|>' + messages[0]['tools'] + '<|/tool|>' if 'tools' in messages[0] }}"),
    "harmony": _SHOWN
    + "Effort: {{ reasoning_effort or 'medium' }}"
    + "{% for m in messages %}<|start|>{{ m.role }}<|channel|>c<|message|>{{ m.thinking }}/{{ m.content }}"
    + "{{ m.tool_calls[0].function.arguments | tojson if m.tool_calls }}<|end|>{% endfor %}<|start|>assistant",
}

_JSON = [json.dumps(arguments, ensure_ascii=False) for arguments in (OSLO, LIMA)]
_GEMMA = "".join(
    f"<|tool_call>call:weather{{{inside}}}<tool_call|>"
    for inside in (f'days:2,town:<|"|>{OSLO["town"]}<|"|>', 'town:<|"|>007<|"|>')
)
_KIMI_CALL = "<|tool_call_begin|>functions.weather:{}<|tool_call_argument_begin|>{}<|tool_call_end|>"
# As the published templates write these two calls.
TWO_CALLS = {
    "gemma4": _GEMMA,
    "functiongemma": _GEMMA.replace('<|"|>', "<escape>")
    .replace("<|tool_call>", "<start_function_call>")
    .replace("<tool_call|>", "<end_function_call>"),
    "lfm2": f'<|tool_call_start|>[weather(town={OSLO["town"]!r}, days=2), weather(town="007")]<|tool_call_end|>',
    "deepseek": SECTION + "".join(f"{CALL}weather{SEP}{x}{CALL_END}" for x in _JSON) + SECTION_END,
    "deepseek_fenced": SECTION
    + "\n".join(f"{CALL}function{SEP}weather\n```json\n{x}\n```{CALL_END}" for x in _JSON)
    + SECTION_END,
    "kimi": f"<|tool_calls_section_begin|>{''.join(map(_KIMI_CALL.format, '01', _JSON))}<|tool_calls_section_end|>",
    "phi": "<|tool_call|>[" + ", ".join(f'{{"name": "weather", "arguments": {x}}}' for x in _JSON) + "]<|/tool_call|>",
}


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("dialects"), markers=MARKERS)

    @cache
    def load(name):
        file = tmp_path_factory.mktemp("template") / f"{name}.jinja"
        file.write_text(TEMPLATES[name])
        llm = LLM(folder, threads=1, chat_template=file)
        return llm, Script(llm)

    return load


@pytest.fixture
def answer(speaker):
    """Streamed and whole answers must agree. With `exactly`, no grammar may have changed what the model says."""

    def run(name, says, messages=ASK, *, exactly=True, **options):
        llm, script = speaker(name)
        script.says, options = says, {"max_tokens": 600, "seed": 1} | options
        whole = llm.chat(messages, **options)
        if says is not None:
            assert summary(whole) == summary(join_pieces(list(llm.stream(messages, **options))))
            assert not exactly or says in llm.vocab.decode(whole.token_ids)
        return whole

    return run


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", TWO_CALLS)
def test_each_format_is_read_and_its_grammar_accepts_it(answer, name, strict):
    offered = [*tools(strict=strict), *tools(name="loose")]
    done = answer(name, f"Let me look.\n{TWO_CALLS[name]}", tools=offered)
    assert summary(done) == ("", "Let me look.", [("weather", OSLO), ("weather", LIMA)], "tool_calls")
    if strict:
        assert len(answer(name, TWO_CALLS[name].replace("weather", "loose"), tools=offered).tool_calls) == 2


@pytest.mark.parametrize("name", TWO_CALLS)
def test_single_calls_mentions_and_calls_that_are_cut_off(answer, name):
    says = TWO_CALLS[name]
    done = answer(name, says, tools=TOOLS, parallel_tool_calls=False, exactly=False)
    assert summary(done) == ("", "", [("weather", OSLO)], "tool_calls")
    prose = f"I write {says[: says.index('>') + 1]} before my calls."
    assert summary(answer(name, f"{prose} {says}", tools=TOOLS))[1:3] == (prose, [("weather", OSLO), ("weather", LIMA)])
    cut_off = says[: says.index("Oslo")]
    assert summary(answer(name, cut_off, tools=TOOLS)) == ("", cut_off, [], "stop")


NESTED = {
    "properties": {
        "town": {"enum": ["Oslo", "Lima"]},
        "Days": {"$ref": "#/$defs/days"},
        "hot": {"type": ["boolean", "null"]},
        "stops": {"type": "array", "items": {"$ref": "#/$defs/stop"}, "minItems": 1, "maxItems": 2},
    },
    "required": ["town", "stops"],
    "additionalProperties": False,
    "$defs": {
        "days": WEATHER["parameters"]["properties"]["days"],
        "stop": {
            "type": "object",
            "properties": {"by": {"anyOf": [{"const": "bus"}, {"type": "null"}]}, "to": {"$ref": "#/$defs/days"}},
            "additionalProperties": False,
        },
    },
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_required_call_fits_its_schema_whatever_the_model_prefers(answer, name):
    offered = [*tools(name="other"), *tools(parameters=NESTED)]
    choice = {"type": "function", "function": {"name": "weather"}}
    for seed in range(3):
        done = answer(name, None, tools=offered, tool_choice=choice, temperature=2, seed=seed, **NO_THINKING)
        (call,) = done.tool_calls
        jsonschema.validate(call.arguments, NESTED)
        assert (call.name, done.text, done.finish_reason) == ("weather", "", "tool_calls")


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_tool_with_no_parameters(answer, name):
    assert (
        answer(name, None, tools=[{"name": "now"}], tool_choice={"function": {"name": "now"}}, **NO_THINKING)
        .tool_calls[0]
        .arguments
        == {}
    )


def test_gemmas_grammar_follows_a_schema_that_refers_to_itself(answer):
    tree = {"properties": {"any": {}, "kids": {"type": "array", "items": {"$ref": "#"}}}, "required": ["kids"]}
    says = '<|tool_call>call:weather{any:{a:[1.5,null,<|"|>,<|"|>]},kids:[{kids:[]},{any:true,kids:[]}]}<tool_call|>'
    (call,) = answer("gemma4", says, tools=tools(parameters=tree, strict=True)).tool_calls
    assert call.arguments == {"any": {"a": [1.5, None, ","]}, "kids": [{"kids": []}, {"any": True, "kids": []}]}
    for schema in {"$ref": "other.json"}, {"type": "array", "minItems": 3, "maxItems": 2}, {"type": "banana"}:
        with pytest.raises(WoodstarError, match="schema cannot be enforced"):
            answer("gemma4", None, tools=tools(parameters={"properties": {"x": schema}}, strict=True))


@pytest.mark.parametrize(
    ("name", "says", "arguments"),
    [
        (
            "lfm2",
            "[get-it(from='it's', on=[True, None, {'a': -1e3}], )]",
            {"from": "it's", "on": [True, None, {"a": -1e3}]},
        ),
        ("lfm2", r"""[get-it(x="\ud83e\udd89\xe9\d\'", y=false)]""", {"x": "🦉é\\d'", "y": False}),
        ("lfm2", "[get-it(3)]", None),
        ("lfm2", "[get-it(x=print(1))]", None),
        ("lfm2", "[get-it(x=" + "[" * 70 + "]" * 70 + ")]", None),
        ("lfm2", "[]", None),
        ("lfm2", "[get-it(code='y = [f('a')]; z = 1')]", None),
        ("kimi", _KIMI_CALL.format("1 ", "{}").replace("weather", "get-it"), {}),
        ("gemma4", 'call:get-it{ <|"|>a:b<|"|> : None, c d:<|"|>\\n}<|"|> }', {"a:b": None, "c d": "\\n}"}),
        ("gemma4", "call:get-it{x:1e999}", None),
        ("gemma4", "call:get-it{x}", None),
        ("deepseek", f"{CALL}function{SEP}get-it\n```json\n{{}}\n```{CALL_END}", {}),
        ("deepseek_fenced", f"{CALL}get-it{SEP}{{}}{CALL_END}", {}),
        ("deepseek", f"{CALL}get-it{SEP}[1]{CALL_END}", None),
    ],
)
def test_untidy_calls_are_read_and_broken_ones_stay_text(answer, name, says, arguments):
    says = TWO_CALLS[name][: TWO_CALLS[name].index(">") + 1] + says + "<|tool_call_end|>" * (name == "lfm2")
    expected = (says, []) if arguments is None else ("", [("get-it", arguments)])
    assert summary(answer(name, says, tools=TOOLS))[1:3] == expected


def test_gemmas_reasoning(answer):
    thought = "<|channel>thought\nHm.\n"
    assert summary(answer("gemma4", f"{thought}<channel|>Dry.")) == ("Hm.", "Dry.", [], "stop")
    for between, strict in ("<channel|>", True), ("", False):
        done = answer("gemma4", thought + between + _GEMMA, tools=tools(strict=strict))
        assert (done.reasoning, done.text, len(done.tool_calls)) == ("Hm.", "", 2)
    done = answer("gemma4", f"{thought}<channel|>No", json_schema={"const": 4}, exactly=False)
    assert (done.reasoning, done.text) == ("Hm.", "4")


HEADERS = [
    "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>",
    " to=functions.weather<|channel|>commentary json<|message|>",
    "<|channel|>analysis to=functions.weather<|message|>",
]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("header", HEADERS)
def test_harmonys_calls(answer, header, strict):
    says = f"{ANALYSIS}Hm.{NEXT}<|channel|>commentary<|message|>Looking.{NEXT}{header}{_JSON[0]}<|call|>"
    assert summary(answer("harmony", says, tools=tools(strict=strict))) == (
        "Hm.",
        "Looking.",
        [("weather", OSLO)],
        "tool_calls",
    )


@pytest.mark.parametrize(
    ("says", "reasoning", "text"),
    [
        (f"{ANALYSIS}Hm 🦉 <|en{NEXT}{FINAL}Yes <| no <|return|>", "Hm 🦉 <|en", "Yes <| no "),
        (f"{ANALYSIS}One.{NEXT}{ANALYSIS}Two.{NEXT}{FINAL}Yes", "One.\n\nTwo.", "Yes"),
        (f"<|channel|>commentary<|message|>Wait.{NEXT}{FINAL}Yes", "", "Wait.\n\nYes"),
        (f"<|channel|>commentary{ANALYSIS}Hm{NEXT}<|channel|>fin", "Hm", ""),
        ("Plainly.", "", "Plainly."),
        (f'{HEADERS[0]}{{"town": ', "", '{"town": '),
        ("<|channel|>analysis to=python code<|message|>print(1)<|call|>", "print(1)", ""),
    ],
)
def test_harmonys_channels(answer, says, reasoning, text):
    done = answer("harmony", says, tools=TOOLS)
    assert summary(done) == (reasoning, text, [], "stop")
    assert (done.usage.reasoning_tokens > 0) == bool(reasoning)


def test_harmony_with_a_schema_no_thinking_and_a_continued_message(answer, speaker):
    prompts = speaker("harmony")[1].prompts
    done = answer("harmony", f"{ANALYSIS}{{No{NEXT}{FINAL}Prose", json_schema={"const": 4}, exactly=False)
    assert (done.reasoning, done.text, done.finish_reason) == ("{No", "4", "stop")
    assert prompts[-1].startswith("Effort: medium")
    assert answer("harmony", f"{FINAL}Dry", **NO_THINKING).text == "Dry"
    assert prompts[-1].startswith("Effort: low") and prompts[-1].endswith(ANALYSIS + NEXT)
    for options in {}, {"tools": TOOLS}:
        started = [*ASK, {"role": "assistant", "content": "It is"}]
        assert answer("harmony", " dry", started, continue_final_message=True, **options).text == " dry"
        assert prompts[-1].endswith(f"<|start|>assistant{FINAL}It is")
    llm = speaker("harmony")[0]
    assert FINAL.encode() in reduce_template(llm._manifest.template, llm.vocab, "tiny")


def history(content=None):
    calls = [
        {"id": id, "function": {"name": "weather", "arguments": f'{{"town": "{id}", "hot": true}}'}} for id in "ab"
    ]
    results = [{"role": "tool", "tool_call_id": id, "content": id.upper()} for id in "ab"]
    return [*ASK, {"role": "assistant", "content": content, "reasoning": "Hm", "tool_calls": calls}, *results]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("lfm2", '<|tool_call_start|>[weather(town="a", hot=True), weather(town="b", hot=True)]<|tool_call_end|>'),
        ("deepseek", f'functionweather{SEP}{{"town": "a", "hot": true}}.'),
        ("deepseek", "[system]## Tools\nYou have access to the following tools:\n\n### weather\nDescription: The"),
        ("deepseek_fenced", f'{SEP}weather```json{{"town": "b", "hot": true}}```'),
        ("deepseek_fenced", f"{SECTION}{CALL}function{SEP}NAME\n```json\n{{}}\n```{CALL_END}{SECTION_END}[user]"),
        ("kimi", "functions.weather:1[user]Rain?[assistant]functions.weather:0<|tool_call_argument_begin|>"),
        ("phi", f"<|tool|>{json.dumps([WEATHER])}<|/tool|>[system][user]"),
        ("phi", '"hot": true}}]<|/tool_call|>[tool]A'),
    ],
)
def test_tools_and_earlier_calls_reach_the_prompt(speaker, name, shown):
    assert shown in speaker(name)[0]._prompts.template.render(history(), tools=TOOLS)


def test_harmony_is_shown_every_call_and_every_instruction(speaker):
    messages = [
        {"role": "system", "content": "First."},
        *history("Looking."),
        {"role": "developer", "content": "Last."},
    ]
    text = speaker("harmony")[0]._prompts.template.render(messages)
    assert [part.partition("<|message|>")[2] for part in text.split("<|end|>")[:-1]] == [
        "/First.\n\nLast.",
        "/Rain?",
        'Hm\n\nLooking./{"town": "a", "hot": true}',
        "/A",
        '/{"town": "b", "hot": true}',
        "/B",
    ]


def test_enable_thinking_reaches_a_template_that_calls_it_thinking(answer):
    done = answer("deepseek", "Hm</think>Dry", chat_template_kwargs={"enable_thinking": True})
    assert (done.reasoning, done.text) == ("Hm", "Dry")


def test_gemmas_earlier_thoughts_go_and_spoil_no_token(speaker):
    template, vocab = speaker("gemma4")[0]._prompts.template, speaker("gemma4")[0].vocab

    def said(content):
        return [{"role": "assistant", "content": content}]

    assert template.render(said("A<|channel>thought\nHm<channel|>B")) == template.render(said("AB"))
    assert vocab.token_to_id("<|end|>") not in template.encode(said("<|en<|channel>x<channel|>d|>"))
    with pytest.raises(WoodstarError, match="within one another"):
        template.render(said("<chan<channel|>nel|>"))
    assert "Looking." not in template.render(history("Looking."))  # it is reasoning now, which this template omits
