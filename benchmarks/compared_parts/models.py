"""Tiny architectures from transformers, with random weights."""

import torch
import transformers

TEXT = {"vocab_size": 99, "max_position_embeddings": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
TEXT_MODELS = {
    "bert": TEXT | LAYERS,
    "gpt2": TEXT | {"n_embd": 32, "n_layer": 2, "n_head": 2, "use_cache": False},
    "llama": TEXT | LAYERS | {"num_key_value_heads": 1, "use_cache": False},
}
IMAGE_MODELS = {
    "vit": LAYERS | {"image_size": 32, "patch_size": 8},
    "resnet": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2], "layer_type": "basic"},
    "mobilenet_v2": {"depth_multiplier": 0.25, "image_size": 32, "output_stride": 8, "tf_padding": False},
    "convnext": {"num_stages": 2, "hidden_sizes": [16, 32], "depths": [1, 1], "layer_scale_init_value": 0.5},
}
NAMES = [*TEXT_MODELS, *IMAGE_MODELS]


class Text(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, input_ids, attention_mask):
        return self.net(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


class Image(Text):
    def forward(self, pixels):
        return self.net(pixels).logits


def sample(name):
    if name in IMAGE_MODELS:
        return {"pixels": torch.randn(4, 3, 32, 32)}
    return {
        "input_ids": torch.randint(3, 99, (2, 9)),
        "attention_mask": (torch.arange(9) < torch.tensor([[9], [6]])).long(),
    }


def build(name):
    """The model, its inputs, and their dynamic axes."""
    torch.manual_seed(0)
    if name in TEXT_MODELS:
        config = transformers.AutoConfig.for_model(name, initializer_range=0.1, **TEXT_MODELS[name])
        model, axes = Text(transformers.AutoModel.from_config(config)), {0: "batch", 1: "length"}
    else:
        config = transformers.AutoConfig.for_model(name, initializer_range=0.1, num_labels=10, **IMAGE_MODELS[name])
        model, axes = Image(transformers.AutoModelForImageClassification.from_config(config)), {0: "batch"}
        for norm in (module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)):
            norm.momentum = 1.0
        with torch.no_grad():  # as after training, the statistics fit the data
            model.train()(torch.randn(16, 3, 32, 32))
    inputs = sample(name)
    return model.eval(), inputs, dict.fromkeys(inputs, axes)
