"""TensorFlow Serving's messages, from its apis/ and config/ folders, with only the fields that Woodstar acts on.

A tf.Example in a request stays as its bytes, since that is how the model takes it.
"""

from woodstar.formats.tensorflow_schema import message_classes

MESSAGES = message_classes(
    {
        "Int64": "int64 value 1",
        "ModelSpec": "string name 1, Int64? version 2, string signature_name 3, string? version_label 4",
        "PredictRequest": "ModelSpec model_spec 1, Tensor{} inputs 2, string[] output_filter 3",
        "PredictResponse": "Tensor{} outputs 1, ModelSpec model_spec 2",
        "Examples": "bytes[] examples 1, bytes context 2",
        "Input": "Examples? example_list 1, Examples? example_list_with_context 2",
        "ExamplesRequest": "ModelSpec model_spec 1, Input input 2",  # to classify or to regress
        "Class": "bytes label 1, float score 2",
        "Classifications": "Class[] classes 1",
        "ClassificationResult": "Classifications[] classifications 1",
        "ClassificationResponse": "ClassificationResult result 1, ModelSpec model_spec 2",
        "Regression": "float value 1",
        "RegressionResult": "Regression[] regressions 1",
        "RegressionResponse": "RegressionResult result 1, ModelSpec model_spec 2",
        "Task": "ModelSpec model_spec 1, string method_name 2",
        "MultiInferenceRequest": "Task[] tasks 1, Input input 2",
        "TaskResult": """ModelSpec model_spec 1, ClassificationResult? classification_result 2,
            RegressionResult? regression_result 3""",
        "MultiInferenceResponse": "TaskResult[] results 1",
        "MetadataRequest": "ModelSpec model_spec 1, string[] metadata_field 2",
        "SignatureMap": "Signature{} signature_def 1",
        "Packed": "string type_url 1, bytes value 2",
        "MetadataResponse": "ModelSpec model_spec 1, Packed{} metadata 2",
        "StatusRequest": "ModelSpec model_spec 1",
        "Status": "int32 error_code 1, string error_message 2",
        "VersionStatus": "int64 version 1, int32 state 2, Status status 3",
        "StatusResponse": "VersionStatus[] model_version_status 1",
        # grpc.health.v1
        "HealthRequest": "string service 1",
        "Health": "int32 status 1",
        # The records of a warm-up file.
        "ExamplesLog": "ExamplesRequest request 1",
        "MultiInferenceLog": "MultiInferenceRequest request 1",
        "PredictLog": "PredictRequest request 1",
        "PredictionLog": """ExamplesLog? classify_log 2, ExamplesLog? regress_log 3,
            MultiInferenceLog? multi_inference_log 4, PredictLog? predict_log 6""",
        # The model config. It is text, so a field that is not here is refused by name.
        "Latest": "uint32 num_versions 1",
        "All": "",
        "Specific": "int64[] versions 1",
        "VersionPolicy": "Latest? latest 100, All? all 101, Specific? specific 102",
        "ModelConfig": """string name 1, string base_path 2, string model_platform 4,
            VersionPolicy model_version_policy 7, int64{} version_labels 8""",
        "ModelConfigList": "ModelConfig[] config 1",
        "ModelServerConfig": "ModelConfigList model_config_list 1",
    }
)
