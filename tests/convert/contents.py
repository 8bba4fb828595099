from woodstar.formats.blocks import dequantize


def values(tensor):
    return dequantize(tensor.type, tensor.read_rows(0, tensor.rows)).reshape(tensor.shape)


def contents(checkpoint, step=10**9):
    """Each tensor's shape, type and bytes, read `step` rows at a time."""
    return {
        name: (
            tensor.shape,
            tensor.type.name,
            b"".join(tensor.read_rows(i, min(i + step, tensor.rows)).tobytes() for i in range(0, tensor.rows, step)),
        )
        for name, tensor in checkpoint.tensors.items()
    }
