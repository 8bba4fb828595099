"""Templates and conversations. Run this with transformers installed to write what it renders to chat_golden.json."""

import json
from pathlib import Path

GOLDEN = Path(__file__).with_name("chat_golden.json")
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

TEMPLATES = {
    "turns": """{{ bos_token }}
{% for message in messages %}
    {% if message.role == 'system' and not loop.first %}{% continue %}{% endif %}
    {% if loop.index > 4 %}{% break %}{% endif %}
<|{{ message.role }}|> {{ loop.revindex }}
    {% generation %}
{{ message.content | trim ~ eos_token }}
    {% endgeneration %}
{% endfor %}
{% if add_generation_prompt %}<|assistant|>{{ '<think>' if enable_thinking is defined and enable_thinking }}{% endif %}
""",
    "tools": """{%- macro call_text(call) %}{{ call.name }}({{ call.arguments | tojson }}){% endmacro %}
{%- set state = namespace(last=-1) %}
{%- for tool in tools or [] %}{{ tool | tojson }}
{{- tool | tojson(indent=2, sort_keys=true, ensure_ascii=true) }}{{ tool }}
{% endfor %}
{%- for message in messages[::-1] if message.role == 'user' %}{% set state.last = loop.length %}{% endfor %}
{{- state.last * 2 ** 3 }} {{ documents is none }} {{ tools is none }} {{ strftime_now('%Y') | length }}
{% for message in messages %}
{{ message.role + ': ' }}{{ message.reasoning_content }}{{ (message.content or '').split('</s>')[-1].lstrip('\\n') }}
{%- for call in message.tool_calls %} {{ call_text(call.function) }}{% endfor %}

{% endfor %}""",
}

TOOL = {"type": "function", "function": {"z": "Größe < 5 & fertig", "a": ["</s>", 1.5, None, True]}}
CALL = {"type": "function", "function": {"name": "weather", "arguments": {"town": "Oslo"}}}
CHATS = {
    "one": {"messages": [{"role": "user", "content": " Good morning 猫\r\n"}], "variables": {"enable_thinking": True}},
    "many": {
        "messages": [{"role": role, "content": f"{role} </s>\n\n{{{{ 1 }}}}"} for role in ["system", "user"] * 3],
        "add_generation_prompt": False,
    },
    "calls": {
        "messages": [
            {"role": "user", "content": "Rain?", "tool_calls": None},
            {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning": "Ask."},
            {"role": "tool", "content": '{"rain": true}'},
        ],
        "tools": [TOOL],
    },
}

if __name__ == "__main__":
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **TOKENS)
    golden = {
        f"{template}-{name}": tokenizer.apply_chat_template(
            chat["messages"],
            tools=chat.get("tools"),
            chat_template=source,
            add_generation_prompt=chat.get("add_generation_prompt", True),
            tokenize=False,
            **chat.get("variables", {}),
        )
        for template, source in TEMPLATES.items()
        for name, chat in CHATS.items()
    }
    GOLDEN.write_text(json.dumps(golden, indent=1) + "\n")
