"""The errors that users can catch."""


class WoodstarError(Exception):
    """The base of every error caused by input: a file, an option, a prompt."""
