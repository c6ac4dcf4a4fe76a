"""Tiny architectures from transformers, with random weights. Nothing is downloaded."""

import torch
import transformers

_SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
_TEXT = _SIZES | {"vocab_size": 50, "max_position_embeddings": 64, "pad_token_id": 0}
_DECODER = _TEXT | {"num_key_value_heads": 1, "head_dim": 8, "bos_token_id": 1, "eos_token_id": 2}
_SEQ2SEQ = {
    "d_model": 16,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 24 for side in ("encoder", "decoder")},
    "vocab_size": 50,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
}
_PATCHES = _SIZES | {"image_size": 16, "patch_size": 4}
_WAVES = _SIZES | {
    "conv_dim": (8, 8),
    "conv_stride": (5, 4),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
_BATCH, _BOTH = {0: "batch"}, {0: "batch", 1: "length"}


def _mask(length, hidden=2):
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[1, -hidden:] = 0
    return mask


def _ids(length):
    return torch.randint(3, 50, (2, length))


def encoder(model):
    return {"input_ids": (_ids(7), _BOTH), "attention_mask": (_mask(7), _BOTH)}


def decoder(model):
    """Three new tokens after five in the cache, padded on the left."""
    mask = _mask(8).flip(1)
    with torch.no_grad():
        cache = model(input_ids=_ids(5), attention_mask=mask[:, :5], use_cache=True).cache
    return {
        "input_ids": (_ids(3), _BOTH),
        "attention_mask": (mask, {0: "batch", 1: "total"}),
        "cache": (cache, {0: "batch", 2: "past"}),
    }


def recurrent(model):
    model.config.use_cache = False
    return encoder(model)


def seq2seq(model):
    return recurrent(model) | {"decoder_input_ids": (_ids(4), {0: "batch", 1: "target"})}


def image(model):
    return {"pixel_values": (torch.randn(2, 3, 16, 16), _BATCH)}


def any_image(model):
    return {"pixel_values": (torch.randn(2, 3, 16, 20), {0: "batch", 2: "height", 3: "width"})}


def waves(model):
    return {"input_values": (torch.randn(2, 200), _BOTH), "attention_mask": (_mask(200, 50), _BOTH)}


def speech(model):
    model.config.use_cache = False
    return {"input_features": (torch.randn(2, 8, 20), _BATCH), "decoder_input_ids": (_ids(4), _BOTH)}


def spectrogram(model):
    return {"input_values": (torch.randn(2, 20, 8), _BATCH)}


ARCHITECTURES = {
    "bert": (encoder, _TEXT),
    "roberta": (encoder, _TEXT),
    "distilbert": (encoder, _TEXT | {"hidden_dim": 24}),
    "albert": (encoder, _TEXT | {"embedding_size": 8}),
    "mpnet": (encoder, _TEXT),
    "deberta-v2": (encoder, _TEXT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}),
    "modernbert": (encoder, _TEXT | {"local_attention": 4} | dict.fromkeys(["cls_token_id", "sep_token_id"], 1)),
    "gpt2": (decoder, _TEXT | {"bos_token_id": 1, "eos_token_id": 2}),
    "gpt_neox": (decoder, _TEXT),
    "opt": (decoder, _TEXT | {"ffn_dim": 24, "word_embed_proj_dim": 16}),
    "bloom": (decoder, _TEXT),
    "llama": (decoder, _DECODER),
    "qwen3": (decoder, _DECODER),
    "mistral": (recurrent, _DECODER | {"sliding_window": 12}),
    "gemma2": (recurrent, _DECODER | {"sliding_window": 12}),
    "mixtral": (recurrent, _DECODER | {"num_local_experts": 2, "num_experts_per_tok": 1}),
    "mamba": (recurrent, {"vocab_size": 50, "hidden_size": 8, "state_size": 4, "num_hidden_layers": 1}),
    "t5": (seq2seq, {"vocab_size": 50, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}),
    "bart": (seq2seq, _SEQ2SEQ | {"max_position_embeddings": 64}),
    "vit": (image, _PATCHES),
    "clip_vision_model": (image, _PATCHES),
    "dinov2": (any_image, _PATCHES),
    "swin": (
        image,
        {"image_size": 16, "patch_size": 2, "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 2},
    ),
    "resnet": (any_image, {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}),
    "convnext": (any_image, {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1], "patch_size": 2}),
    "segformer": (
        any_image,
        {"num_encoder_blocks": 2, "hidden_sizes": [8, 16], "depths": [1, 1], "num_attention_heads": [1, 2]}
        | {"sr_ratios": [2, 1], "patch_sizes": [3, 3], "strides": [2, 2], "mlp_ratios": [1, 1]},
    ),
    "wav2vec2": (waves, _WAVES),
    "whisper": (speech, _SEQ2SEQ | {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 64}),
    "audio-spectrogram-transformer": (
        spectrogram,
        _SIZES | {"patch_size": 4, "num_mel_bins": 8, "max_length": 20, "frequency_stride": 2, "time_stride": 2},
    ),
}


def build(name):
    """`model`, `inputs` and `dynamic_axes`, as a script defines them."""
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    kind, settings = ARCHITECTURES[name]
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **settings)).eval()
    given = kind(model)
    return model, {key: value for key, (value, _) in given.items()}, {key: axes for key, (_, axes) in given.items()}
