"""Writes a BERT model as ONNX in f32: FOLDER/plain.onnx, and FOLDER/fused.onnx with ONNX Runtime's fused BERT ops."""

import json
import sys
from pathlib import Path

import torch
import transformers
from onnxruntime.transformers import optimizer

name, folder = sys.argv[1], Path(sys.argv[2])
config = transformers.AutoConfig.from_pretrained(name)
model = getattr(transformers, config.architectures[0]).from_pretrained(name, attn_implementation="eager").eval()


class Export(torch.nn.Module):
    """A BERT model in the words of transformers 4, in which ONNX Runtime's patterns find the attention."""

    def __init__(self):
        super().__init__()
        self.model, self.body = model, model.base_model

    def forward(self, ids, mask, roles):
        added = (1.0 - mask[:, None, None, :].float()) * -10000.0
        x, heads = self.body.embeddings(input_ids=ids, token_type_ids=roles), config.num_attention_heads
        size = config.hidden_size // heads
        for layer in self.body.encoder.layer:
            own = layer.attention.self
            q, k, v = (f(x) for f in (own.query, own.key, own.value))
            q, k, v = (y.view(*y.shape[:-1], heads, size).permute(0, 2, 1, 3) for y in (q, k, v))
            mixed = ((q @ k.transpose(-1, -2) / size**0.5 + added).softmax(-1) @ v).permute(0, 2, 1, 3).contiguous()
            x = layer.feed_forward_chunk(layer.attention.output(mixed.view(*mixed.shape[:-2], config.hidden_size), x))
        return x if self.model is self.body else self.model.classifier(self.body.pooler(x))


inputs = ["input_ids", "attention_mask", "token_type_ids"]
torch.onnx.export(
    Export().eval(),
    tuple(torch.ones((2, 9), dtype=torch.int64) for _ in inputs),
    folder / "plain.onnx",
    input_names=inputs,
    dynamic_axes={name: {0: "batch", 1: "length"} for name in inputs},
    opset_version=17,
    dynamo=False,
)
fused = optimizer.optimize_model(str(folder / "plain.onnx"), "bert", config.num_attention_heads, config.hidden_size)
fused.save_model_to_file(str(folder / "fused.onnx"))
print(json.dumps(fused.get_fused_operator_statistics()))
