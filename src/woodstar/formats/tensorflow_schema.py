"""The parts of TensorFlow's protobuf messages that inference needs.

They live in a pool of their own, so TensorFlow can be imported beside them. Enums are declared as int32, which is the
same on the wire and keeps values that a later release adds.
"""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "type name number". A type is T, T[] for a repeated field, T{} for a map from strings, or T? for one
# of the message's alternatives.
_MESSAGES = {
    "Dim": "int64 size 1",
    "Shape": "Dim[] dim 2, bool unknown_rank 3",
    "Tensor": """int32 dtype 1, Shape tensor_shape 2, bytes tensor_content 4, float[] float_val 5,
        double[] double_val 6, int32[] int_val 7, bytes[] string_val 8, int64[] int64_val 10, bool[] bool_val 11,
        int32[] half_val 13, uint32[] uint32_val 16, uint64[] uint64_val 17""",
    "Attribute": """List? list 1, bytes? s 2, int64? i 3, float? f 4, bool? b 5, int32? type 6, Shape? shape 7,
        Tensor? tensor 8, string? placeholder 9, FunctionName? func 10""",
    "List": """bytes[] s 2, int64[] i 3, float[] f 4, bool[] b 5, int32[] type 6, Shape[] shape 7, Tensor[] tensor 8,
        FunctionName[] func 9""",
    "FunctionName": "string name 1",
    "Node": "string name 1, string op 2, string[] input 3, Attribute{} attr 5",
    "Argument": "string name 1, int32 type 3, string number_attr 5, string type_list_attr 6",
    "AttributeDefinition": "string name 1, Attribute default_value 3",
    "Op": "string name 1, Argument[] input_arg 2, Argument[] output_arg 3, AttributeDefinition[] attr 4",
    "OpList": "Op[] op 1",
    "Function": "Op signature 1, Node[] node_def 3, string{} ret 4, string{} control_ret 6",
    "Library": "Function[] function 1",
    "Graph": "Node[] node 1, Library library 2",
    "Sparse": "string values_tensor_name 1, string indices_tensor_name 2, string dense_shape_tensor_name 3",
    "Composite": "TensorInfo[] components 2",
    "TensorInfo": """string? name 1, int32 dtype 2, Shape tensor_shape 3, Sparse? coo_sparse 4,
        Composite? composite_tensor 5""",
    "Signature": "TensorInfo{} inputs 1, TensorInfo{} outputs 2, string method_name 3, Tensor{} defaults 4",
    "Asset": "TensorInfo tensor_info 1, string filename 2",
    "Any": "bytes value 2",
    "NodeList": "string[] value 1",
    "AnyList": "Any[] value 1",
    "Collection": "NodeList node_list 1, AnyList any_list 5",
    "Saver": "string restore_op_name 3",
    "MetaInfo": "OpList stripped_op_list 2, string[] tags 4",
    "MetaGraph": """MetaInfo meta_info_def 1, Graph graph_def 2, Saver saver_def 3, Collection{} collection_def 4,
        Signature{} signature_def 5, Asset[] asset_file_def 6, bytes object_graph_def 7""",
    "SavedModel": "MetaGraph[] meta_graphs 2",
    # One declaration reads both a SavedModel's graph of Python objects and its checkpoint's.
    "ObjectGraph": "Object[] nodes 1, Captures{} concrete_functions 2",
    "Object": "Child[] children 1, SavedValue[] attributes 2",
    "Child": "int32 node_id 1, string local_name 2",
    "SavedValue": "string name 1, bytes checkpoint_key 3",
    "Captures": "int32[] bound_inputs 2",
    "BundleHeader": "int32 num_shards 1, int32 endianness 2",
    "Extent": "int64 start 1, int64? length 2",
    "Slice": "Extent[] extent 1",
    "BundleEntry": """int32 dtype 1, Shape shape 2, int32 shard_id 3, int64 offset 4, int64 size 5,
        fixed32 crc32c 6, Slice[] slices 7""",
    "BytesList": "bytes[] value 1",
    "FloatList": "float[] value 1",
    "Int64List": "int64[] value 1",
    "Feature": "BytesList? bytes_list 1, FloatList? float_list 2, Int64List? int64_list 3",
    "Features": "Feature{} feature 1",
    "Example": "Features features 1",
}

# The fields that `protobuf_wire.read_message` leaves in the file.
PAYLOADS = frozenset({"woodstar.Tensor.tensor_content"})

_TYPE_NAMES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "string",
    8: "complex64",
    9: "int64",
    10: "bool",
    14: "bfloat16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    20: "resource",
    21: "variant",
    22: "uint32",
    23: "uint64",
}
_TYPE_NUMBERS = {name: number for number, name in _TYPE_NAMES.items()}
# TF1 adds this to a type to mean a reference to a variable of that type.
_REFERENCE = 100


def type_name(number: int) -> str:
    """A DataType under NumPy's name for it, where NumPy has one."""
    return _TYPE_NAMES.get(number % _REFERENCE, f"DataType {number}")


def type_number(name: str) -> int:
    return _TYPE_NUMBERS[name]


def numpy_type(name: str) -> np.dtype[Any] | None:
    """How a type's elements are held: strings are objects. None if NumPy can't hold them."""
    if name == "string":
        return np.dtype(object)
    return np.dtype(name) if name == "bool" or name.startswith(("float", "int", "uint")) else None


def _declare(message: descriptor_pb2.DescriptorProto, spelling: str, name: str, number: int) -> None:
    kind = spelling.rstrip("[]{}?")
    field = message.field.add(name=name, number=number)
    field.label = field.LABEL_REPEATED if spelling.endswith(("]", "}")) else field.LABEL_OPTIONAL
    if spelling.endswith("}"):
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _declare(entry, "string", "key", 1)
        _declare(entry, kind, "value", 2)
        field.type, field.type_name = field.TYPE_MESSAGE, f".woodstar.{message.name}.{entry.name}"
    elif kind[0].isupper():
        field.type, field.type_name = field.TYPE_MESSAGE, f".woodstar.{kind}"
    else:
        field.type = getattr(field, f"TYPE_{kind.upper()}")
    if spelling.endswith("?"):
        if not message.oneof_decl:
            message.oneof_decl.add(name="kind")
        field.oneof_index = 0


def message_classes(more: dict[str, str]) -> dict[str, Any]:
    """Those above and some more, in a new pool."""
    file = descriptor_pb2.FileDescriptorProto(name="tensorflow.proto", package="woodstar", syntax="proto3")
    messages = _MESSAGES | more
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for spelling, field, number in filter(None, map(str.split, fields.split(","))):
            _declare(message, spelling, field, int(number))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"woodstar.{name}")) for name in messages}


MESSAGES = message_classes({})
