"""Drives a server with TensorFlow Serving's own stubs: python stubs_client.py PORT KEY GOLDEN_FOLDER [ZOO_MODEL...]"""

import sys
from pathlib import Path

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf.message_factory import GetMessageClass
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    model_management_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)
from tensorflow_serving.apis import model_service_pb2 as model_service
from tensorflow_serving.apis import prediction_service_pb2 as prediction_service

port, key, golden, *zoo = sys.argv[1:]
channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
predictions = prediction_service_pb2_grpc.PredictionServiceStub(channel)
models = model_service_pb2_grpc.ModelServiceStub(channel)
options = {"metadata": [("authorization", f"Bearer {key}")], "timeout": 60}


def code_of(method, request, **options):
    try:
        method(request, **options)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def load(path):
    arrays = dict(np.load(path))
    for name in [name.removesuffix(".bytes") for name in arrays if name.endswith(".bytes")]:
        data, lengths = arrays.pop(f"{name}.bytes").tobytes(), arrays.pop(f"{name}.lengths")
        pieces = [data[end - length : end] for end, length in zip(lengths.cumsum(), lengths.flat, strict=True)]
        arrays[name] = np.array(pieces, object).reshape(lengths.shape)
    return arrays


for stub, module in (predictions, prediction_service), (models, model_service):
    (service,) = module.DESCRIPTOR.services_by_name.values()
    for method in (method for method in service.methods if method.name != "HandleReloadConfigRequest"):
        request, expected = (
            GetMessageClass(kind).FromString(Path(golden, f"{method.name}.{ending}").read_bytes())
            for kind, ending in ((method.input_type, "request"), (method.output_type, "response"))
        )
        response = getattr(stub, method.name)(request, **options)
        if method.name == "GetModelMetadata":
            maps = [get_model_metadata_pb2.SignatureDefMap() for _ in range(2)]
            assert response.metadata["signature_def"].Unpack(maps[0])
            assert expected.metadata["signature_def"].Unpack(maps[1])
            response, expected = maps
        assert response == expected, (response, expected)
        assert code_of(getattr(stub, method.name), request) == "UNAUTHENTICATED"
        print(method.name)
assert (
    code_of(models.HandleReloadConfigRequest, model_management_pb2.ReloadConfigRequest(), **options) == "UNIMPLEMENTED"
)

for folder in map(Path, zoo):
    for path in sorted(folder.glob("inputs_*.npz")):
        inputs = {name: tf.make_tensor_proto(array) for name, array in load(path).items()}
        request = predict_pb2.PredictRequest(model_spec={"name": folder.name}, inputs=inputs)
        outputs = predictions.Predict(request, **options).outputs
        expected = load(path.with_name(path.name.replace("inputs", "outputs")))
        assert set(outputs) == set(expected)
        for name, array in expected.items():
            np.testing.assert_allclose(tf.make_ndarray(outputs[name]), array, rtol=0, atol=1e-5, strict=True)
    print(folder.name)
