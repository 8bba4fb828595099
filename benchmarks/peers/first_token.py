"""Usage: MODEL THREADS QUESTION. Streams the start of an answer, as a llama-cpp-python user would."""

import sys

from llama_cpp import Llama

path, threads, question = sys.argv[1:]
llm = Llama(path, n_threads=int(threads), n_threads_batch=int(threads), verbose=False)
messages = [{"role": "user", "content": question}]
for chunk in llm.create_chat_completion(messages, max_tokens=2, temperature=0, stream=True):
    print(chunk["choices"][0]["delta"].get("content", ""), end="", flush=True)
