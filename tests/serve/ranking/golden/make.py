"""Writes shop.tar.xz with TensorFlow and TensorFlow Serving's own messages: python make.py

It holds a SavedModel that classifies, regresses and predicts from tf.Examples, with a warm-up file, and a request and
the expected response for each gRPC method. For an example, the value is 2 * price + the sum of its tags' weights.
"""

import tarfile
import tempfile
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis import classification_pb2 as classification
from tensorflow_serving.apis import get_model_metadata_pb2 as metadata
from tensorflow_serving.apis import get_model_status_pb2 as status
from tensorflow_serving.apis import inference_pb2, predict_pb2, prediction_log_pb2, regression_pb2

v1 = tf.compat.v1


def export(folder):
    with v1.Session(graph=tf.Graph()) as session:
        examples = v1.placeholder(tf.string, [None], "examples")
        features = {"price": tf.io.FixedLenFeature([1], tf.float32), "tags": tf.io.VarLenFeature(tf.int64)}
        parsed = tf.io.parse_example(examples, features)
        table = v1.get_variable("table", initializer=[[0.25 * id] for id in range(400)])
        value = 2 * parsed["price"] + tf.nn.safe_embedding_lookup_sparse(table, parsed["tags"], combiner="sum")
        scores = tf.concat([value, 1 - value], 1)
        classes = tf.where(scores > 0, "yes", "nö")
        signatures = {
            "serving_default": v1.saved_model.classification_signature_def(examples, classes, scores),
            "regress": v1.saved_model.regression_signature_def(examples, value),
            "predict": v1.saved_model.predict_signature_def({"x": examples}, {"value": value, "label_bytes": classes}),
        }
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
        return signatures


def example(**features):
    kinds = {"price": "float_list", "tags": "int64_list"}
    return tf.train.Example(features={"feature": {name: {kinds[name]: {"value": x}} for name, x in features.items()}})


def spec(signature="", **more):
    return {"name": "shop", "signature_name": signature, **more}


def exchanges(signatures):
    one = {"version": {"value": 1}}
    rows = [example(price=[1.0], tags=[2, 4]), example(price=[-1.0])]
    plain = {"example_list": {"examples": rows}}
    shared = {
        "example_list_with_context": {"examples": [example(tags=[2, 4]), rows[1]], "context": example(price=[1.0])}
    }
    classes = [[("yes", 3.5), ("nö", -2.5)], [("nö", -2), ("yes", 3)]]
    classified = {"classifications": [{"classes": [{"label": a, "score": b} for a, b in row]} for row in classes]}
    regressed = {"regressions": [{"value": 3.5}, {"value": -2}]}
    serialized = tf.make_tensor_proto([row.SerializeToString() for row in rows])
    values = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 2}, {"size": 1}]}, "float_val": [3.5, -2]}
    described = metadata.GetModelMetadataResponse(model_spec=spec(**one))
    described.metadata["signature_def"].Pack(metadata.SignatureDefMap(signature_def=signatures))
    return {
        "Predict": (
            predict_pb2.PredictRequest(model_spec=spec("predict"), inputs={"x": serialized}, output_filter=["value"]),
            predict_pb2.PredictResponse(model_spec=spec("predict", **one), outputs={"value": values}),
        ),
        "Classify": (
            classification.ClassificationRequest(model_spec=spec(**one), input=plain),
            classification.ClassificationResponse(model_spec=spec("serving_default", **one), result=classified),
        ),
        "Regress": (
            regression_pb2.RegressionRequest(model_spec=spec("regress"), input=shared),
            regression_pb2.RegressionResponse(model_spec=spec("regress", **one), result=regressed),
        ),
        "MultiInference": (
            inference_pb2.MultiInferenceRequest(
                input=plain,
                tasks=[
                    {"model_spec": spec("regress"), "method_name": "tensorflow/serving/regress"},
                    {"model_spec": spec(), "method_name": "tensorflow/serving/classify"},
                ],
            ),
            inference_pb2.MultiInferenceResponse(
                results=[
                    {"model_spec": spec("regress", **one), "regression_result": regressed},
                    {"model_spec": spec("serving_default", **one), "classification_result": classified},
                ]
            ),
        ),
        "GetModelMetadata": (
            metadata.GetModelMetadataRequest(model_spec=spec(), metadata_field=["signature_def"]),
            described,
        ),
        "GetModelStatus": (
            status.GetModelStatusRequest(model_spec=spec()),
            status.GetModelStatusResponse(model_version_status=[{"version": 1, "state": "AVAILABLE", "status": {}}]),
        ),
    }


def anonymous(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        made = exchanges(export(folder / "shop" / "1"))
        for method, pair in made.items():
            for ending, message in zip(("request", "response"), pair, strict=True):
                (folder / f"{method}.{ending}").write_bytes(message.SerializeToString())
        (folder / "shop/1/assets.extra").mkdir()
        with tf.io.TFRecordWriter(f"{folder}/shop/1/assets.extra/tf_serving_warmup_requests") as writer:
            for kind, method in zip(("predict", "classify", "regress", "multi_inference"), made, strict=False):
                log = prediction_log_pb2.PredictionLog(**{f"{kind}_log": {"request": made[method][0]}})
                writer.write(log.SerializeToString())
        with tarfile.open(Path(__file__).with_name("shop.tar.xz"), "w:xz") as archive:
            archive.add(folder, ".", filter=anonymous)
