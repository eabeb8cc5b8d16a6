"""Ten-class models and batches of 16×16 images, small enough for hundreds of steps."""

from collections import OrderedDict

import torch
from torch import nn

from adapters.guard.checks import small_model, small_vit

MODEL, SHALLOW_VIT = f"{__file__}:tiny_model", f"{__file__}:shallow_vit"


def tiny_model(kind="bn", seed=0):
    """Random weights; the head is scaled up so that some predictions are confident."""
    torch.manual_seed(seed)
    if kind == "vit":
        from timm.models.vision_transformer import VisionTransformer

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


def shallow_cnn(seed=0):
    """That of `adapters check`, with a twentieth of the arithmetic."""
    torch.manual_seed(seed)
    return small_model()


def shallow_vit(seed=0):
    """Two blocks, for the methods that need a ViT and run it many times a step."""
    torch.manual_seed(seed)
    return small_vit(16)


def batches(count, size=16, seed=0):
    """Each image has a tint of its own, so that predictions differ."""
    generator = torch.Generator().manual_seed(seed)
    tints, noise = (torch.rand(count, size, 3, side, side, generator=generator) for side in (2, 16))
    return 0.8 * tints.repeat_interleave(8, 3).repeat_interleave(8, 4) + 0.2 * noise


def same_state(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
