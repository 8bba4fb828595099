"""The `ws` dialect: its sizes, types and ops, their text form, and their meaning in NumPy."""
