"""Tiny encoders with random weights, in folders as transformers and sentence-transformers save them."""

import json
import random
import string
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tests.tiny_models import write_safetensors

GOLDEN = Path(__file__).with_name("golden.npz")
IDS, WIDTH, MLP_WIDTH, LAYERS, POSITIONS = 270, 64, 96, 2, 304


def _words(count, seed):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("abcdefgh", k=rng.randint(1, 3))) for _ in range(count))


# The last two are too long for some models, and the last for all.
TEXTS = ["The owl sat", "", "a", " Two  Cats, 猫 ", "one [SEP] two </s> <pad> three", _words(40, 1), _words(400, 2)]
QUERIES = ["Which owl", _words(300, 3)]


def _wordpiece(lowercase, specials):
    letters = string.ascii_letters + string.punctuation
    tokens = [*specials, *letters, *(f"##{letter}" for letter in string.ascii_letters), "the", "owl", "##at"]
    tokenizer = Tokenizer(models.WordPiece({token: id for id, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    return tokenizer


def _tokenizer(family, lowercase):
    specials = ["<s>", "<pad>", "</s>", "[UNK]" if family == "mpnet" else "<unk>", "<mask>"]
    processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    if family in ("bert", "distilbert"):
        specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        tokenizer = _wordpiece(lowercase, specials)
        processor = processors.TemplateProcessing(
            "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
        )
    elif family == "mpnet":
        tokenizer = _wordpiece(lowercase, specials)
    elif family == "roberta":
        tokens = [*specials, *sorted(pre_tokenizers.ByteLevel.alphabet()), "at", "ow"]
        tokenizer = Tokenizer(models.BPE({token: id for id, token in enumerate(tokens)}, [("a", "t"), ("o", "w")]))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    else:
        pieces = [*((token, 0.0) for token in specials), *((piece, -3.0) for piece in ["▁owl", *"▁abcdefghstw"])]
        tokenizer = Tokenizer(models.Unigram(pieces, 3))
        steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(steps), decoders.Metaspace()
    tokenizer.add_special_tokens(specials)
    tokenizer.post_processor = processor
    return tokenizer


def _random(name, *shape):
    """RandomState's streams are frozen across NumPy's releases, which the golden file relies on."""
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    is_gain = len(shape) == 1 and name.endswith("weight")
    spread = 0.2 if len(shape) == 1 else 1 if "embeddings" in name or "relative" in name else shape[1] ** -0.5
    return (values * spread + is_gain).astype(np.float32)


def _affine(name, *shape):
    return {f"{name}.weight": _random(f"{name}.weight", *shape), f"{name}.bias": _random(f"{name}.bias", shape[0])}


_BERT_LAYER = (
    *(f"attention.self.{part}" for part in ("query", "key", "value")),
    *("attention.output.dense", "attention.output.LayerNorm"),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
)
_LAYERS = {
    "mpnet": (*(f"attention.attn.{part}" for part in "qkvo"), "attention.LayerNorm", *_BERT_LAYER[5:]),
    "distilbert": (
        *(f"attention.{part}_lin" for part in ("q", "k", "v", "out")),
        *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ),
}
_CLASSES = {"bert": "Bert", "roberta": "Roberta", "xlm-roberta": "XLMRoberta", "mpnet": "MPNet"}
_CLASSES |= {"distilbert": "DistilBert", "camembert": "Camembert"}


@dataclass
class Case:
    """`modules` follow the model: each is a class's name, its config.json, and its tensors."""

    family: str = "bert"
    head: str = "Model"
    config: dict = field(default_factory=dict)
    modules: list | None = None
    files: dict = field(default_factory=dict)
    width: int = WIDTH
    heads: int = 2
    lowercase: bool = True
    has_old_names: bool = False
    package: str = "sentence_transformers.models"
    prompt_name: str | None = None

    @property
    def reranks(self):
        settings = self.files.get("config_sentence_transformers.json", {})
        return self.head == "ForSequenceClassification" or settings.get("model_type") == "CrossEncoder"

    @property
    def roles(self):
        return {"bert": 2, "distilbert": 0, "mpnet": 0}.get(self.family, 1)

    def body(self):
        width, family = self.width, self.family
        tables = {"word": IDS, "position": POSITIONS} | ({"token_type": self.roles} if self.roles else {})
        names = {f"embeddings.{table}_embeddings.weight": (rows, width) for table, rows in tables.items()}
        names |= {"encoder.relative_attention_bias.weight": (32, self.heads)} if family == "mpnet" else {}
        weights = {name: _random(name, *shape) for name, shape in names.items()}
        weights |= _affine("embeddings.LayerNorm", width)
        shapes = *[(width, width)] * 4, (width,), (MLP_WIDTH, width), (width, MLP_WIDTH), (width,)
        for layer in range(LAYERS):
            for name, shape in zip(_LAYERS.get(family, _BERT_LAYER), shapes, strict=True):
                stem = "transformer" if family == "distilbert" else "encoder"
                weights |= _affine(f"{stem}.layer.{layer}.{name}", *shape)
        return weights

    def weights(self):
        weights, width = self.body(), self.width
        if self.family == "bert" or (self.head == "Model" and self.family != "distilbert"):
            weights |= _affine("pooler.dense", width, width)
        if self.head != "Model":
            prefix = "roberta" if self.roles == 1 else self.family
            weights = {f"{prefix}.{name}": values for name, values in weights.items()}
        if self.head == "ForSequenceClassification":
            dense = {"bert": None, "distilbert": "pre_classifier"}.get(self.family, "classifier.dense")
            weights |= _affine(dense, width, width) if dense else {}
            weights |= _affine("classifier.out_proj" if dense == "classifier.dense" else "classifier", 1, width)
        elif self.head == "ForMaskedLM":
            weights["cls.predictions.bias"] = _random("bias", IDS)
        if self.has_old_names:
            weights = {
                name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): values
                for name, values in weights.items()
            }
        return weights

    def settings(self):
        keys = "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"
        keys = ("dim", "n_layers", "n_heads", "hidden_dim") if self.family == "distilbert" else keys
        return {
            "model_type": self.family,
            "architectures": [_CLASSES[self.family] + self.head],
            "vocab_size": IDS,
            "max_position_embeddings": POSITIONS,
            **dict(zip(keys, (self.width, LAYERS, self.heads, MLP_WIDTH), strict=True)),
            **({"type_vocab_size": self.roles} if self.roles else {}),
            **({"id2label": {"0": "LABEL_0"}} if self.reranks else {}),
            **self.config,
        }

    def write(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        write_safetensors(folder / "model.safetensors", self.weights())
        _tokenizer(self.family, self.lowercase).save(str(folder / "tokenizer.json"))
        name = _CLASSES[self.family].replace("Camembert", "XLMRoberta")
        tokenizer = {"tokenizer_class": f"{name}Tokenizer", "do_lower_case": self.lowercase, "model_max_length": 300}
        files = {"config.json": self.settings(), **self.files}
        files["tokenizer_config.json"] = tokenizer | files.get("tokenizer_config.json", {})
        if self.modules is not None:
            listed = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
            for number, (kind, config, weights) in enumerate(self.modules, 1):
                place = f"{number}_{kind}"
                package = f"{self.package}.{kind.lower()}" if "modules" in self.package else self.package
                listed.append({"idx": number, "name": str(number), "path": place, "type": f"{package}.{kind}"})
                if config:
                    (folder / place).mkdir(exist_ok=True)
                    files[f"{place}/config.json"] = config
                if weights:
                    write_safetensors(folder / place / "model.safetensors", weights)
            files["modules.json"] = listed
        for name, value in files.items():
            (folder / name).write_text(json.dumps(value))
        return folder

    def write_gguf(self, path, pooling=None, *, drop=()):
        """A bert model as llama.cpp's converter writes it, by the gguf package's own table of names."""
        writer = gguf.GGUFWriter(path, "bert")
        writer.add_block_count(LAYERS)
        writer.add_context_length(300)
        writer.add_embedding_length(self.width)
        writer.add_feed_forward_length(MLP_WIDTH)
        writer.add_head_count(self.heads)
        writer.add_layer_norm_eps(self.config.get("layer_norm_eps", 1e-12))
        writer.add_causal_attention(False)
        if pooling is not None:
            writer.add_pooling_type(pooling)
        ids = _tokenizer(self.family, self.lowercase).get_vocab()
        tokens = sorted(ids, key=ids.get)
        writer.add_tokenizer_model("bert")
        writer.add_token_list([*tokens[:5], *(x[2:] if x.startswith("##") else f"▁{x}" for x in tokens[5:])])
        writer.add_token_types([3] * 5 + [1] * len(tokens[5:]))
        writer.add_bool("tokenizer.ggml.normalizer.lowercase", self.lowercase)
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, LAYERS)
        for name, values in self.weights().items():
            name = name.removeprefix(f"{self.family}.").replace("pooler.dense", "classifier.dense")
            name = name.replace("classifier.", "classifier.out_proj.") if name.split(".")[-2] == "classifier" else name
            theirs = names.get_name(name, (".weight", ".bias"))
            if not theirs.startswith(drop):
                writer.add_tensor(theirs, values[:300] if "position" in name else values)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def _old_pooling(*flags, **others):
    modes = "cls_token", "mean_tokens", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"
    config = {f"pooling_mode_{mode}": mode in flags or flags == ("all",) for mode in modes}
    return "Pooling", {"word_embedding_dimension": WIDTH, **config, **others}, None


def _pooling(mode):
    return "Pooling", {"embedding_dimension": WIDTH, "pooling_mode": mode, "include_prompt": True}, None


def _dense(inputs, outputs, activation, **config):
    weights = _affine("linear", outputs, inputs)
    if config.get("bias") is False:
        del weights["linear.bias"]
    if config.get("use_residual") and inputs != outputs:
        weights["residual.weight"] = _random("residual", outputs, inputs)
    sizes = {"in_features": inputs, "out_features": outputs}
    return "Dense", sizes | {"activation_function": f"torch.nn.modules.{activation}", **config}, weights


_NORMALIZE = "Normalize", None, None
_PROMPTS = {"prompts": {"query": "Query: ", "passage": "the "}, "default_prompt_name": "passage"}
_CROSS = "ForSequenceClassification"

CASES = {
    "bert": Case(
        modules=[_old_pooling("mean_tokens"), _NORMALIZE],
        files={"sentence_bert_config.json": {"max_seq_length": 48, "do_lower_case": False}},
    ),
    "bert_with_no_modules": Case(
        head="ForMaskedLM",
        config={"hidden_act": "gelu_new", "layer_norm_eps": 0.01},
        files={"tokenizer_config.json": {"truncation_side": "left"}},
        width=60,
        heads=3,
        has_old_names=True,
    ),
    "bert_with_every_pooling": Case(
        modules=[_old_pooling("all", include_prompt=False)],
        files={"sentence_bert_config.json": {"do_lower_case": True}, "config_sentence_transformers.json": _PROMPTS},
        lowercase=False,
        prompt_name="query",
    ),
    "roberta": Case(
        "roberta",
        config={"layer_norm_eps": 1e-5},
        modules=[
            _pooling(["mean", "cls"]),
            _dense(2 * WIDTH, 40, "activation.Tanh"),
            _dense(40, 40, "activation.GELU", use_residual=True),
            ("LayerNorm", {"dimension": 40}, _affine("norm", 40)),
            _dense(40, 24, "linear.Identity", use_residual=True, bias=False),
            _NORMALIZE,
        ],
        files={"config_sentence_transformers.json": _PROMPTS | {"truncate_dim": 20}},
    ),
    "xlm-roberta": Case(
        "xlm-roberta", modules=[_pooling("cls")], package="sentence_transformers.sentence_transformer.modules", heads=1
    ),
    "camembert": Case("camembert", modules=[_pooling("lasttoken"), ("Dropout", {"dropout": 0.5}, None)]),
    "distilbert": Case("distilbert", config={"activation": "relu"}, modules=[_old_pooling("max_tokens")]),
    "mpnet": Case("mpnet", modules=[_old_pooling(), _NORMALIZE], heads=4),
    "bert_reranker": Case(
        head=_CROSS, config={"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    ),
    "xlm-roberta_reranker": Case("xlm-roberta", _CROSS, files={"tokenizer_config.json": {"model_max_length": 101}}),
    "distilbert_reranker": Case(
        "distilbert", _CROSS, {"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}}
    ),
    "reranker_of_modules": Case(
        modules=[_pooling("mean"), _dense(WIDTH, 1, "linear.Identity", module_output_name="scores")],
        files={
            "config_sentence_transformers.json": _PROMPTS
            | {"model_type": "CrossEncoder", "activation_fn": "torch.nn.modules.activation.Tanh"}
        },
    ),
}

# Published models, each with the queries that it reranks by, if it does.
PUBLISHED = {
    "sentence-transformers/all-MiniLM-L6-v2": [],
    "cross-encoder/ms-marco-MiniLM-L6-v2": ["How do hummingbirds stay in the air?"],
}
SENTENCES = [
    "Hummingbirds hover by beating their wings in a figure of eight, some fifty times a second.",
    "The ferry to the islands leaves at half past six, unless there is fog.",
    "Größe, naïve, 猫 and 🦉 are words that a small English vocabulary has to spell out.",
    "ok",
    "",
    "def mean(values):\n    return sum(values) / len(values)",
    " ".join(f"On day {day} the bird flew {day * 7} metres further than before." for day in range(15)),
]
