import copy
import json
import random
import re
from datetime import datetime

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, normalizers, processors

from tests.llm.chat_cases import CHATS, GOLDEN, TEMPLATES, TOKENS
from tests.vocab.samples import byte_tokenizer, gguf_keys, ours, sentencepiece_tokenizer, texts, write_gguf
from woodstar import Vocab, WoodstarError
from woodstar.llm.chat import ChatTemplate, _any_of, read_template
from woodstar.store import resolve

TURNS = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }} </s>{% endfor %}"


def user(content):
    return [{"role": "user", "content": content}]


def template(source, vocab):
    return ChatTemplate({"templates": {"default": source}, "tokens": TOKENS, "add_start": False}, vocab, "tiny")


@pytest.fixture(scope="module", params=["bytes", "legacy", "metaspace", "normalized"])
def pair(request, tmp_path_factory):
    """A reference tokenizer that adds <s>, and ours."""
    reference = byte_tokenizer() if request.param == "bytes" else sentencepiece_tokenizer(request.param != "metaspace")
    if request.param == "bytes":
        reference.normalizer = normalizers.NFC()
    reference.add_special_tokens(
        [AddedToken(text, normalized=request.param == "normalized") for text in TOKENS.values()]
    )
    start = [("<s>", reference.token_to_id("<s>"))]
    reference.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=start)
    return reference, ours(reference, tmp_path_factory.mktemp("vocab"))


@pytest.fixture(scope="module")
def vocab(tmp_path_factory):
    return ours(sentencepiece_tokenizer(), tmp_path_factory.mktemp("vocab"))


@pytest.mark.parametrize("chat", CHATS)
@pytest.mark.parametrize("name", TEMPLATES)
def test_rendering_equals_transformers(name, chat, vocab):
    assert template(TEMPLATES[name], vocab).render(**CHATS[chat]) == json.loads(GOLDEN.read_text())[f"{name}-{chat}"]


def test_tool_arguments_sent_as_a_string_are_parsed(vocab):
    chat = copy.deepcopy(CHATS["calls"])
    function = chat["messages"][1]["tool_calls"][0]["function"]
    function["arguments"] = '{"town":"Oslo"}'
    assert template(TEMPLATES["tools"], vocab).render(**chat) == json.loads(GOLDEN.read_text())["tools-calls"]
    assert function["arguments"] == '{"town":"Oslo"}'


def test_parts_and_the_developer_role(vocab):
    messages = [{"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}]
    assert template(TURNS, vocab).render(messages) == "<s>system: a\nb </s>"
    assert template("{{ messages[0].role == 'developer' }}", vocab).render(messages) == "True"
    both = [{"role": "system", "content": "c"}, *messages]
    assert template("{{ messages[0].content }} {{ messages | length }}", vocab).render(both) == "c\n\na\nb 1"


def test_todays_date(vocab):
    before, shown = datetime.now().date(), template("{{ strftime_now('%Y-%m-%d') }}", vocab).render(user(""))
    assert shown in (str(before), str(datetime.now().date()))


def test_ordinary_messages_get_the_reference_ids(pair):
    reference, vocab = pair
    chat = template(TURNS, vocab)
    for text in ["Good morning", "\U00012000", *texts(50)]:
        expected = reference.encode(f"<s>user: {text} </s>", add_special_tokens=False).ids
        assert chat.encode(user(text)).tolist() == expected


@pytest.mark.parametrize(
    ("form", "written", "starts"), [("folder", "<s>", 1), ("folder", "", 0), ("gguf", "<s>", 1), ("gguf", "", 1)]
)
def test_the_start_token_comes_as_in_transformers_or_llama_cpp(form, written, starts, pair, tmp_path):
    reference, vocab = pair
    source = TURNS.replace("{{ bos_token }}", written)
    (tmp_path / "chat_template.jinja").write_text(source)
    path = tmp_path if form == "folder" else write_gguf(tmp_path / "m.gguf", {}, source)
    ids = ChatTemplate(read_template(path), vocab, "tiny").encode(user("Good morning"))
    assert [place for place, id in enumerate(ids) if id == reference.token_to_id("<s>")] == [0] * starts


def test_a_control_token_in_a_message_stays_text(pair):
    reference, vocab = pair
    start, end = map(reference.token_to_id, TOKENS.values())
    chat = template(TURNS, vocab)
    for text in ["What does </s> mean in this log?", *texts(100, extra=["</s>", " </s>", "<s>", "\U00012000"])]:
        ids = chat.encode(user(text) * 2)
        assert [id for id in ids if id in (start, end)] == [start, end, end], ascii(text)
    # It is encoded along with its neighbours, as any other text is.
    ids = template("{{ messages[0].content }}", vocab).encode(user("the </s>rain"))
    assert ids.tolist() == vocab.encode("the </s>rain")


@pytest.mark.parametrize(
    "source",
    ["{{ tools | tojson }}", "{{ tools | tojson(ensure_ascii=true) }}", "{{ tools }}", "{{ note }}", "{{ messages }}"],
)
def test_a_control_token_stays_text_by_every_route(source, vocab):
    call = {"function": {"name": "f", "arguments": '{"a": "\\u003c/s>"}'}}
    messages = [{"role": "</s>", "content": "", "tool_calls": [call]}]
    inputs = {"tools": [{"</s>": ["</s>"]}], "variables": {"note": "</s>"}}
    chat = template(source, vocab)
    assert "</s>" in chat.render(messages, **inputs)
    assert chat.encode(messages, **inputs).tolist() == vocab.encode(chat.render(messages, **inputs))


def test_the_tree_of_control_tokens_finds_what_a_search_for_each_does():
    rng = random.Random(0)
    for size in 1, 3, 30, 300:
        tokens = sorted({"".join(rng.choices("<|.", k=rng.randint(2, 6) if size < 300 else 12)) for _ in range(size)})
        text = "".join(rng.choices([*tokens, *"<|.a"], k=300))
        found = [match.start() for match in re.finditer(f"(?={_any_of(tokens, 3)})", text)]
        assert found == [at for at in range(len(text)) if text.startswith(tuple(tokens), at)]


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([], "one or more"),
        ("Hello", "should be a list"),
        (["Hello"], r"messages\[0\] is 'Hello'"),
        ([{"content": "Hello"}], 'needs a "role"'),
        ([*user("a"), {"role": "user", "text": "Hello"}], r'messages\[1\] has no "content"'),
        (user(3), "should be a string"),
        (user([{"type": "image_url"}]), "image_url"),
        (user("\ud800"), "lone surrogate"),
        ([{"role": "assistant", "tool_calls": "f"}], "should be a list"),
        ([{"role": "assistant", "tool_calls": [{"function": {"arguments": "{"}}]}], "not JSON"),
        ([{"role": "user", "content": "", "file": object()}], "only what JSON can"),
        ([{"role": "user", "content": "", "extra": nested(100)}], "nested"),
        ([{"role": "user", "content": nested(500)}], "nested"),
        ([{"role": "assistant", "tool_calls": [{"arguments": "[" * 200 + "]" * 200}]}], "nested"),
        ([{"role": "assistant", "tool_calls": np.zeros(2)}], "only what JSON can"),
        ([{"role": "user", "content": 10**5000}], "only what JSON can, and <16,610 bits>"),
        ([{"role": "user", "content": "", "extra": [[0] * 100_000] * 100_000}], "more than 500,000 values"),
    ],
)
def test_malformed_messages(messages, message, vocab):
    with pytest.raises(WoodstarError, match=message):
        template(TURNS, vocab).encode(messages)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "no chat template"),
        ("{{ raise_exception('Roles must alternate') }}", "refuses these messages: Roles must alternate"),
        ("{{ raise_exception('\x1b[2J' + messages[0].content) }}", r"\\x1b\[2J</s>"),
        ("\n{% for %}", "not valid Jinja, at line 2"),
        ("{{ 1 / 0 }}", "division by zero"),
    ],
)
def test_a_templates_faults_are_woodstar_errors(source, message, vocab):
    with pytest.raises(WoodstarError, match=f"tiny.*{message}"):
        template(source, vocab).encode(user("</s>"))


NAMED = [{"name": "default", "template": "{{ eos_token }}"}, {"name": "tool_use", "template": "tools"}]


@pytest.mark.parametrize(
    ("files", "plain", "with_tools"),
    [
        ({"tokenizer_config.json": {"chat_template": "{{ eos_token }}", "eos_token": "E"}}, "E", "E"),
        ({"tokenizer_config.json": {"chat_template": NAMED, "eos_token": {"content": "E"}}}, "E", "tools"),
        (
            {"chat_template.json": {"chat_template": "{{ eos_token }}"}, "special_tokens_map.json": {"eos_token": "E"}},
            "E",
            "E",
        ),
        (
            {"tokenizer_config.json": {"chat_template": "old"}, "chat_template.jinja": "\ufeff猫\r\nb\r\n"},
            "猫\nb",
            "猫\nb",
        ),
        ({"chat_template.jinja": "a", "additional_chat_templates/tool_use.jinja": "b"}, "a", "b"),
    ],
)
def test_where_folders_keep_templates(files, plain, with_tools, vocab, tmp_path):
    (tmp_path / "additional_chat_templates").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    chat = ChatTemplate(json.loads(json.dumps(read_template(tmp_path))), vocab, "tiny")
    assert (chat.render(user("")), chat.render(user(""), tools=[{}])) == (plain, with_tools)


def test_a_ggufs_templates(vocab, tmp_path):
    reference = byte_tokenizer()
    reference.add_special_tokens(["<end>"])
    path = write_gguf(tmp_path / "m.gguf", gguf_keys(reference, "gpt-2") | {"eos_token_id": 1500}, NAMED)
    chat = ChatTemplate(json.loads(json.dumps(read_template(path))), vocab, "tiny")
    assert (chat.render(user("")), chat.render(user(""), tools=[{}])) == ("<end>", "tools")


def test_unreadable_templates(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"chat_template": 3}')
    with pytest.raises(WoodstarError, match="is 3, and should be text"):
        read_template(tmp_path)
    (tmp_path / "chat_template.jinja").write_bytes(b"caf\xe9")
    with pytest.raises(WoodstarError, match=r"chat_template.jinja is not UTF-8"):
        read_template(tmp_path)


@pytest.mark.real_models
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n猫?<|im_end|>\n<|im_start|>assistant\n",
        ),
        (
            "ibm-granite/granite-3.1-1b-a400m-instruct",
            "<|start_of_role|>system<|end_of_role|>Be brief.<|end_of_text|>\n<|start_of_role|>user<|end_of_role|>猫?"
            "<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>",
        ),
    ],
)
def test_published_templates(model, expected):
    folder = resolve(model, weights=False).path
    chat = ChatTemplate(read_template(folder), Vocab.load(model), model)
    ids = chat.encode([{"role": "system", "content": "Be brief."}, *user("猫?")])
    assert ids.tolist() == Tokenizer.from_file(str(folder / "tokenizer.json")).encode(expected).ids
