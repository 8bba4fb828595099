"""The HTTP server. This folder has what every kind of model shares, and `language/` the rest for language models."""
