import json

from tests.llm.scripted import write_model
from tests.serve.running import CHAT, in_thread


def test_a_template_and_a_tokenizer_that_both_add_it_give_one(tmp_path):
    config = write_model(tmp_path, "{{ bos_token }}{{ messages[0].content }}") / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"add_bos_token": True}))
    messages = [{"role": "user", "content": "Good morning"}]
    with in_thread(tmp_path) as server:
        server.script.says = "Hello"
        server.llm.chat(messages, max_tokens=1)
        server.send(CHAT, {"messages": messages, "max_tokens": 1})
        for prompt in ("Good morning", "<|endoftext|>Good morning"):
            server.send("/v1/completions", {"prompt": prompt, "max_tokens": 1})
        assert server.script.prompts == ["<|endoftext|>Good morning"] * 4
