"""File formats: bytes in, tensors and metadata out."""
