"""The plan format, CPU topology and the extension module."""
