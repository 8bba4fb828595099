"""Each frontend turns one kind of model into IR."""
