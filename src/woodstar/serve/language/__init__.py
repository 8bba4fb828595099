"""Language models behind OpenAI's, Anthropic's and llama-server's routes. Each protocol is an adapter over `Ask`."""
