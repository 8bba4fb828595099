"""TensorLists, and TF1's TensorArrays. A list is held as one tensor, so its items must have one shape."""

from dataclasses import dataclass, replace

import numpy as np

from woodstar.compiler.builder import STRING, Builder, Size, Tensor
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.frontends.tensorflow.ops.ragged import Packed
from woodstar.compiler.frontends.tensorflow.registry import VARIANT, Declared, DType, Outputs, define, op


@dataclass(frozen=True)
class TensorList:
    """Until something is written it has no `items`, and `item_shape` is as much as the graph says of their shape."""

    dtype: DType
    length: Size
    item_shape: tuple[Size | None, ...] | None = None
    items: Tensor | None = None
    grows: bool = False

    @classmethod
    def of(cls, items: Tensor) -> "TensorList":
        return cls(items.dtype, items.shape[0], items=items)

    def stacked(self, g: Builder) -> Tensor:
        """An item that was never written is zeros. A size that nothing has set yet is 0."""
        if self.items is not None:
            return self.items
        if self.dtype == VARIANT:
            raise Unsupported("a list of ragged tensors is supported only as tf.map_fn uses it, with dense rows")
        if self.item_shape is None:
            raise Unsupported("the rank of a list's items must be known before it is read")
        return g.zeros([self.length, *(0 if size is None else size for size in self.item_shape)], self.dtype)

    def write(self, g: Builder, indices: Tensor, items: Tensor, *, grow: bool = False) -> "TensorList":
        whole = self._shaped_for(g, items)
        if grow or self.grows:
            beyond = g.maximum(g.max(g.cast(indices, np.int64)), self.length - 1) + 1 - self.length
            whole = g.concat([whole, g.zeros([g.size(beyond), *items.shape[1:]], self.dtype)])
        return replace(self, length=whole.shape[0], items=g.scatter_nd(whole, indices[:, None], items))

    def extend(self, g: Builder, items: Tensor) -> "TensorList":
        whole = g.concat([self._shaped_for(g, items), items])
        return replace(self, length=whole.shape[0], items=whole)

    def _shaped_for(self, g: Builder, items: Tensor) -> Tensor:
        """The whole list, where a size that was still unset is that of the new items."""
        if self.items is None:
            return g.zeros([self.length, *items.shape[1:]], self.dtype)
        if self.items.shape[1:] == items.shape[1:]:
            return self.items
        have, wanted = g.shape(self.items)[1:], g.shape(items)[1:]
        g.check(g.equal(have, wanted) | g.equal(have, 0), "The items of a list must have one shape.")
        amounts = [(0, 0), *((0, size) for size in g.sizes(wanted - have))]
        return g.ensure_shape(g.pad(self.items, amounts, b"" if self.dtype == STRING else 0), [None, *items.shape[1:]])


def _item_shape(g: Builder, shape: Tensor) -> tuple[Size | None, ...] | None:
    """-1 is an unknown size, and alone an unknown rank."""
    if not shape.ndim:
        return None
    return tuple(None if size == -1 else g.size(g.maximum(size, 0)) for size in g.sizes(shape))


def _read(g: Builder, items: TensorList, shape: Tensor) -> Tensor:
    """The op that reads may know more of the items' shape than the op that made the list."""
    return (items if items.item_shape is not None else replace(items, item_shape=_item_shape(g, shape))).stacked(g)


@op("TensorListReserve")
def _reserve(g: Builder, shape: Tensor, length: Tensor, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, g.size(length), _item_shape(g, shape))


@op("EmptyTensorList")
def _empty(g: Builder, shape: Tensor, limit: Tensor, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, 0, _item_shape(g, shape))


@op("TensorListSetItem")
def _set_item(
    g: Builder, items: TensorList, index: Tensor, item: Tensor, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    return items.write(g, index[None], item[None], grow=resize_if_index_out_of_bounds)


@op("TensorListGetItem", "TensorListGather")
def _get_item(g: Builder, items: TensorList | Packed, index: Tensor, shape: Tensor) -> Tensor | Packed:
    if isinstance(items, TensorList):
        return g.take(_read(g, items, shape), index)
    return items.row(g, g.reshape(index, []))


@op("TensorListPopBack")
def _pop(g: Builder, items: TensorList, shape: Tensor) -> Outputs:
    whole, last = _read(g, items, shape), items.length - 1
    return {"output_handle": TensorList.of(g.narrow(whole, 0, 0, last)), "tensor": whole[last]}


@op("TensorListResize")
def _resize(g: Builder, items: TensorList, length: Tensor) -> TensorList:
    if items.items is None:
        return replace(items, length=g.size(length))
    amounts = [(0, g.size(length) - items.length)] + [(0, 0)] * (items.items.ndim - 1)
    return TensorList.of(g.pad(items.items, amounts, b"" if items.dtype == STRING else 0))


def _concatenated(g: Builder, whole: Tensor, name: str) -> Outputs:
    count, length, *rest = whole.shape
    return {name: g.reshape(whole, [count * length, *rest]), "lengths": g.full([count], length, np.int64)}


def _scatter(g: Builder, items: Tensor, indices: Tensor, shape: Tensor, length: Tensor) -> TensorList:
    return TensorList(items.dtype, g.size(g.maximum(length, 0))).write(g, indices, items, grow=True)


@op("TensorArrayV3")
def _array(
    g: Builder, size: Tensor, *, dtype: DType, element_shape: Declared = None, dynamic_size: bool = False
) -> Outputs:
    """TF1 orders an array's ops by passing a `flow` from each to the next. Here the flow is the list itself."""
    items = TensorList(dtype, g.size(size), element_shape, grows=dynamic_size)
    return {"handle": items, "flow": items}


define(
    {
        "TensorListFromTensor": lambda g, x, _: x if isinstance(x, Packed) else TensorList.of(x),
        "TensorListStack": lambda g, items, shape: items if isinstance(items, Packed) else _read(g, items, shape),
        "TensorListLength": lambda g, items: g.cast(items.length, np.int32),
        "TensorListPushBack": lambda g, items, item: items.extend(g, item[None]),
        "TensorListConcatV2": lambda g, items, shape, _: _concatenated(g, _read(g, items, shape), "tensor"),
        "TensorListScatterV2": _scatter,
        "TensorListScatterIntoExistingList": lambda g, items, x, indices: items.write(g, indices, x, grow=True),
        "TensorArraySizeV3": lambda g, _, items: g.cast(items.length, np.int32),
        "TensorArrayReadV3 TensorArrayGatherV3": lambda g, _, index, items: g.take(items.stacked(g), index),
        "TensorArrayWriteV3": lambda g, _, index, item, items: items.write(g, index[None], item[None]),
        "TensorArrayScatterV3": lambda g, _, indices, x, items: items.write(g, indices, x),
        "TensorArrayConcatV3": lambda g, _, items: _concatenated(g, items.stacked(g), "value"),
    }
)
