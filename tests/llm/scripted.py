"""A tiny model that says what a test tells it to, and small chat templates for each way of calling tools."""

import json

from tests.tiny_models import IM_END, VOCAB_SIZE, tiny_model
from woodstar.llm import internals

# Published tokenizers have some markers as control tokens, and spell others out.
MARKERS = ["[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]", "<|tool_call|>", "<|python_tag|>", "</param>"]

_FRAME = """\
{% if tools %}<|im_start|>system
HINT {{ tools | tojson }}<|im_end|>
{% endif %}
{% for message in messages %}<|im_start|>{{ message.role }}{{ ' ' + message.tool_call_id if message.tool_call_id }}
{{ '<think>' + message.reasoning_content + '</think>' if message.reasoning_content }}\
{{ message.content }}CALLS<|im_end|>
{% endfor %}
<|im_start|>assistant
{{ '<think>\\n' if enable_thinking is true }}{{ '<think></think>' if enable_thinking is false }}"""


def _template(hint, call=None):
    calls = "{% for c in message.tool_calls %}{% set f = c.function %}" + call + "{% endfor %}" if call else ""
    return _FRAME.replace("HINT", hint).replace("CALLS", calls)


TEMPLATES = {
    "tags": _template("", "<tool_call>{{ {'name': f.name, 'arguments': f.arguments} | tojson }}</tool_call>"),
    "granite": _template("Answer with <|tool_call|> and a list."),
    "llama": _template("Environment: ipython", '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}'),
    "mistral_list": _template("", "{{ raise_exception('id') if c.id | length != 9 }}[TOOL_CALLS][{{ f | tojson }}]"),
    "mistral_named": _template("", "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}")
    .replace("<think>", "[THINK]")
    .replace("</think>", "[/THINK]"),
    "qwen_coder": _template("<tool_call><function=f><parameter=p>", "{{ f.name }}{{ f.arguments }}"),
    "minicpm": _template('<function name="f"><param name="p">', "{{ f.name }}{{ f.arguments }}"),
}

WEATHER = {
    "name": "weather",
    "description": "The forecast for a town.",
    "parameters": {
        "type": "object",
        "properties": {"town": {"type": "string"}, "days": {"type": "integer", "minimum": 1, "maximum": 7}},
        "required": ["town"],
        "additionalProperties": False,
    },
}
TOOLS = [{"type": "function", "function": WEATHER}]


def write_model(folder, template=TEMPLATES["tags"], markers=MARKERS, **config):
    tiny_model(vocab_size=VOCAB_SIZE + len(markers), max_position_embeddings=2048, **config).write_folder(folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for id, marker in enumerate(markers, VOCAB_SIZE):
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": id, "content": marker})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text(template)
    return folder


class Script:
    """Stands between an LLM and its native context. Steps run as ever, but the next token of `says` wins.

    `says` is a text, a function from the prompt to one, or None to leave the logits alone. `before` runs at each step.
    """

    def __init__(self, llm):
        self.reset()
        self._llm, self._context = llm, internals.native_context(llm)
        llm._scheduler.context = self

    def reset(self):
        self.says, self.before, self.prompts, self.steps = None, None, [], 0

    def step(self, work, logits):
        self.steps += 1
        if self.before:
            self.before(work)
        self._context.step(work, logits)
        row = 0
        for sequence, _, rows in work:
            row += rows
            if rows and self.says is not None:
                request = next(one for one in self._llm._scheduler._requests.copy() if one.sequence is sequence)
                logits[row - 1, self._next_token(request)] += 50

    def _next_token(self, request):
        vocab, done = self._llm.vocab, len(request.tokens) - request.prompt_length
        if not hasattr(request, "script"):
            self.prompts.append(vocab.decode(request.tokens[: request.prompt_length]))
            text = self.says(self.prompts[-1]) if callable(self.says) else self.says
            request.script = vocab.encode(text, parse_special=True)
        return request.script[done] if done < len(request.script) else IM_END
