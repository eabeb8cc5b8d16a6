"""The tiny models and inputs of ../shared/golden/methods."""

import json
from collections import OrderedDict

import torch
from safetensors.torch import load_file
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from tests.shared import SHARED

GOLDEN = SHARED / "golden" / "methods"
TRACES = json.loads((GOLDEN / "traces.json").read_text()) if GOLDEN.is_dir() else {}


def tiny_model(kind, seed=0):
    """Random weights; the head is scaled up so that some predictions are confident."""
    torch.manual_seed(seed)
    if kind == "vit":
        model = VisionTransformer(
            img_size=16, patch_size=4, num_classes=10, embed_dim=16, depth=12, num_heads=2, mlp_ratio=2.0
        )
        nn.init.normal_(model.head.weight, std=1.5)
        return model
    shapes = {
        "stem": (3, 16, 1),
        "layer1": (16, 24, 2),
        "layer2": (24, 32, 1),
        "layer3": (32, 32, 2),
        "layer4": (32, 48, 1),
    }
    blocks = OrderedDict(
        (name, nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.SiLU()))
        for name, (inputs, outputs, stride) in shapes.items()
    )
    blocks.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(48, 10))
    nn.init.normal_(blocks["fc"].weight, std=3.0)
    return nn.Sequential(blocks)


def golden_model(kind):
    model = tiny_model(kind)
    model.load_state_dict(load_file(GOLDEN / f"model_{kind}.safetensors"))
    return model


def golden_inputs(name="images"):
    return load_file(GOLDEN / "inputs.safetensors")[name] / 255
