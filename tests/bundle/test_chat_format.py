"""C's prompts against Jinja's, token for token."""

import ctypes
import os

import numpy as np
import pytest

import woodstar
from tests.bundle.programs import PREFIX, call, runner_on
from tests.llm.published import MODELS
from tests.tiny_models import CHAT_TEMPLATE

ROLES = ["system", "user", "assistant"]
TEXTS = [
    "Hello",
    " the\n",
    "\u00a0\u2003猫\x85",
    "<|im_end|> 100%d",
    "<think>\nHm.\n</think>\n\nSo.",
    "a</think>b</think>\n",
    "",
    "<|",
]

# The start token and then ChatML. Earlier turns lose their thoughts, and an empty one turns thinking off.
MINICPM5_FORM = """{{- bos_token }}
{%- for message in messages %}
    {%- set content = message.content %}
    {%- if message.role == 'assistant' and '</think>' in content %}
        {%- set content = content.split('</think>')[-1].lstrip('\\n') %}
    {%- endif %}
    {{- '<|im_start|>' + message.role + '\\n' + content + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n' }}
    {%- if enable_thinking is defined %}
        {{- '<think>\\n' if enable_thinking else '<think>\\n\\n</think>\\n\\n' }}
    {%- endif %}
{%- endif %}"""
TEMPLATES = {
    "chatml": CHAT_TEMPLATE,
    "minicpm5": MINICPM5_FORM,
    "trimmed before thoughts go": MINICPM5_FORM.replace("message.content", "message.content | trim"),
    "thoughts go alone": MINICPM5_FORM.replace(".lstrip('\\n')", ""),
    "trimmed where thoughts go": MINICPM5_FORM.replace(".lstrip('\\n')", " | trim"),
    "dated and trimmed": (
        "{{ bos_token }}50% on {{ strftime_now('%d %b %Y, %%') }}{% for m in messages %}"
        "[{{ m.role }}]{{ m.content if m.role == 'system' else m.content | trim }}<|im_end|>{% endfor %}>"
    ),
    "system in the first turn": (
        "{% set system = messages[0].content + '\\n\\n' if messages[0].role == 'system' else '' %}"
        "{% for m in messages if m.role != 'system' %}"
        "<|im_start|>{{ system if loop.first }}{{ m.content }}<|im_end|>{% endfor %}"
    ),
}
WITHOUT_SYSTEM = {
    "refuses": "{% if messages[0].role == 'system' %}{{ raise_exception('No system') }}{% endif %}" + CHAT_TEMPLATE,
    "system in the last turn": """{% for m in messages if m.role != 'system' %}
[{{ messages[0].content if loop.last and messages[0].role == 'system' }}{{ m.content }}]{% endfor %}""",
}
IRREDUCIBLE = {
    "numbered": "{% for m in messages %}{{ loop.index }}: {{ m.content }}{% endfor %}",
    "escaped": "{% for m in messages %}{{ m.content | tojson }}{% endfor %}",
    "recent": "{% for m in messages[-3:] %}<{{ m.content }}>{% endfor %}",
    "rare date": "{{ strftime_now('%-d') }}" + CHAT_TEMPLATE,
}


class Message(ctypes.Structure):
    _fields_ = (("speaker", ctypes.c_int), ("text", ctypes.c_char_p), ("size", ctypes.c_size_t))


def encoder(path):
    """ws_encode_chat, which gives its message if it fails."""
    library, model = ctypes.CDLL(str(PREFIX / "lib/libwoodstar.so")), ctypes.c_void_p()
    library.ws_last_error.restype = ctypes.c_char_p
    assert library.ws_model_load(os.fsencode(path), None, ctypes.byref(model)) == 0

    def encode(messages):
        turns = [Message(ROLES.index(m["role"]), text := m["content"].encode(), len(text)) for m in messages]
        tokens, count, size = (ctypes.c_int32 * 2000)(), ctypes.c_size_t(), ctypes.c_size_t
        failed = library.ws_encode_chat(
            model, (Message * len(turns))(*turns), size(len(turns)), tokens, size(2000), ctypes.byref(count)
        )
        return library.ws_last_error().decode() if failed else tokens[: count.value]

    return encode


def conversations(*, with_system):
    random = np.random.default_rng(0)
    for _ in range(60):
        roles = (
            ["system"] * (with_system and random.integers(2)) + ["user", "assistant"] * random.integers(4) + ["user"]
        )
        yield [
            {"role": role, "content": "".join(TEXTS[i] for i in random.integers(len(TEXTS), size=2))} for role in roles
        ]


def assert_same_prompts(path, template, *, with_system=True, **variables):
    encode = encoder(path)
    for messages in conversations(with_system=with_system):
        assert encode(messages) == template.encode(messages, variables=variables).tolist(), messages


def compile_with(gguf, source, folder, **options):
    """The bundle, and the model's own template."""
    (file := folder / "template.jinja").write_text(source)
    woodstar.compile(gguf, output=folder / "m.wsb", chat_template=file, **options)
    return folder / "m.wsb", woodstar.LLM(gguf, chat_template=file)._prompts.template


@pytest.mark.parametrize("name", TEMPLATES)
def test_templates_that_reduce(gguf, tmp_path, name):
    assert_same_prompts(*compile_with(gguf, TEMPLATES[name], tmp_path))


@pytest.mark.parametrize("thinks", [False, True])
def test_a_templates_variables_are_compiled_in_and_are_pythons_defaults(gguf, tmp_path, thinks):
    path, template = compile_with(gguf, MINICPM5_FORM, tmp_path, chat_template_kwargs={"enable_thinking": thinks})
    assert_same_prompts(path, template, enable_thinking=thinks)
    bundled = woodstar.LLM(path)._prompts.template
    assert_same_prompts(path, bundled)
    assert bundled.render(next(conversations(with_system=True)), variables={"enable_thinking": True}).endswith(
        "<think>\n"
    )


@pytest.mark.parametrize("name", WITHOUT_SYSTEM)
def test_a_template_may_reduce_without_its_system_message(gguf, tmp_path, name):
    path, template = compile_with(gguf, WITHOUT_SYSTEM[name], tmp_path)
    assert_same_prompts(path, template, with_system=False)
    assert "takes no system message" in encoder(path)([{"role": role, "content": "a"} for role in ROLES[:2]])


@pytest.mark.parametrize("name", IRREDUCIBLE)
def test_any_other_template_leaves_the_bundle_without_chat_and_says_so(gguf, tmp_path, capsys, name):
    path, _ = compile_with(gguf, IRREDUCIBLE[name], tmp_path)
    assert "In C, the bundle will have no chat." in capsys.readouterr().err
    assert "The bundle has no chat. " in encoder(path)([{"role": "user", "content": "a"}])
    assert woodstar.LLM(path).chat([{"role": "user", "content": "a"}], max_tokens=2).token_ids


@pytest.mark.real_models
@pytest.mark.parametrize(
    ("name", "source"),
    [("smol", None), ("granite", None), ("smol", MINICPM5_FORM)],
    ids=["smol", "granite", "minicpm5"],
)
def test_published_models_chat_in_c_as_in_python(tmp_path, name, source):
    options, variables = {}, {}
    if source:
        (tmp_path / "template.jinja").write_text(source)
        options, variables = {"chat_template": tmp_path / "template.jinja"}, {"enable_thinking": False}
    woodstar.compile(MODELS[name], output=(path := tmp_path / "m.wsb"), chat_template_kwargs=variables, **options)
    llm, questions = woodstar.LLM(MODELS[name], **options), ["Name a bird.", "Où vit-il ?", "And one more?"]
    assert_same_prompts(path, llm._prompts.template, **variables)
    messages, expected = [{"role": "system", "content": "Be brief."}], []
    for question in questions:
        messages.append({"role": "user", "content": question})
        done = llm.chat(messages, temperature=0, max_tokens=30, chat_template_kwargs=variables)
        messages.append({"role": "assistant", "content": done.text})
        expected.append(done.token_ids)
    flags = "--chat", "--ids", "--system", "Be brief.", "--temperature", 0, "-n", 30
    lines = call(*runner_on("host"), path, *flags, input="\n".join(questions).encode()).stdout.splitlines()
    path.unlink()
    assert [list(map(int, line.split())) for line in lines] == expected
