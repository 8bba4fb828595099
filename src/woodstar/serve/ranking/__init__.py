"""Ranking models on the server: their versions, their batches, and the protocols of TensorFlow Serving and KServe."""
