"""The source models of the field's papers."""

from collections import OrderedDict
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from adapters.errors import AdaptersError
from adapters.models.loading.checkpoints import fetch, load_weights
from adapters.models.loading.opened import Opened
from adapters.models.loading.timm_models import from_timm
from adapters.models.loading.training import Training
from adapters.models.order.names import imagenet
from adapters.models.preprocessing.normalized import IMAGENET_MEAN, IMAGENET_STD, Frame, Normalized

RESNET50_V1 = "timm/resnet50.tv_in1k"  # timm's copy of torchvision's file, under the same keys


def resnet50(weights: Path | None) -> Opened:
    """torchvision's ImageNet ResNet-50 with the V1 weights, which the field uses; its default is V2."""
    if Training.of(weights).model_dump(exclude_defaults=True, exclude={"model", "pretrained"}):
        return from_timm("resnet50", weights)  # the same network, built and fed as the checkpoint's arguments say
    file = weights or fetch(RESNET50_V1, "model.safetensors", "Give its file as --weights.")
    network = load_weights(torchvision.models.resnet50(), file, any_classes=True)
    frame = Frame((224, 224), (256, 256), "bilinear")
    model = Normalized(network, IMAGENET_MEAN, IMAGENET_STD, "torchvision resnet50", frame)
    if weights:
        return Opened(model, size_is="assumed")
    return Opened(model, size_is="ignored", class_names=imagenet().classes)


def resnet50_gn(weights: Path | None) -> Opened:
    """timm's ImageNet ResNet-50 with GroupNorm, as in SAR and the other papers on label shift."""
    opened = from_timm("resnet50_gn.a1h_in1k", weights)
    return opened if weights else replace(opened, size_is="ignored")


def vit_b16(weights: Path | None) -> Opened:
    """timm's ImageNet ViT-B/16."""
    # The tag is spelt out, because the bare name has meant different weights in different releases of timm.
    return from_timm("vit_base_patch16_224.augreg2_in21k_ft_in1k", weights)


def resnext29(weights: Path | None) -> Opened:
    """RobustBench's AugMix ResNeXt-29 for CIFAR-100. It needs --weights."""
    if weights is None:
        raise AdaptersError(
            "resnext29 needs --weights Hendrycks2020AugMix_ResNeXt.pt, RobustBench's CIFAR-100 model.\n"
            "Get it from https://drive.google.com/uc?id=1ocnHbvDdOBLvgNr6K7vEYL08hUdkD1Rv"
        )
    network = load_weights(ResNeXt29(), weights, ignored=("mu", "sigma"))
    return Opened(Normalized(network, [0.5] * 3, [0.5] * 3, "ResNeXt-29"))


def resnet50_domainnet(weights: Path | None) -> Opened:
    """AdaContrast's source model for DomainNet-126. It needs --weights."""
    if weights is None:
        raise AdaptersError(
            "resnet50_domainnet needs --weights best_real_2020.pth.tar, AdaContrast's source model.\n"
            "Get it from https://drive.google.com/drive/folders/16vTNNzzAt4M1mmeLsOxSFDRzBogaNkJw"
        )
    encoder = nn.Sequential(torchvision.models.resnet50(num_classes=256), nn.BatchNorm1d(256))
    network = nn.Sequential(OrderedDict(encoder=encoder, fc=_WeightNormLinear(256, 126)))
    return Opened(Normalized(load_weights(network, weights), IMAGENET_MEAN, IMAGENET_STD, "AdaContrast ResNet-50"))


class ResNeXt29(nn.Module):
    """Module names are those of the released file."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_1_3x3 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        self.bn_1 = nn.BatchNorm2d(64)
        self.stage_1, self.stage_2, self.stage_3 = (
            nn.Sequential(_Block(inputs, outputs, stride), _Block(outputs, outputs, 1), _Block(outputs, outputs, 1))
            for inputs, outputs, stride in [(64, 256, 1), (256, 512, 2), (512, 1024, 2)]
        )
        self.classifier = nn.Linear(1024, 100)

    def forward(self, images: Tensor) -> Tensor:
        features = self.stage_3(self.stage_2(self.stage_1(self.bn_1(self.conv_1_3x3(images)).relu_())))
        return self.classifier(F.avg_pool2d(features, 8).flatten(1))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        inner = outputs // 2
        self.conv_reduce = nn.Conv2d(inputs, inner, 1, bias=False)
        self.bn_reduce = nn.BatchNorm2d(inner)
        self.conv_conv = nn.Conv2d(inner, inner, 3, stride, padding=1, groups=4, bias=False)
        self.bn = nn.BatchNorm2d(inner)
        self.conv_expand = nn.Conv2d(inner, outputs, 1, bias=False)
        self.bn_expand = nn.BatchNorm2d(outputs)
        projection = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*projection if inputs != outputs else [])

    def forward(self, features: Tensor) -> Tensor:
        inner = self.bn(self.conv_conv(self.bn_reduce(self.conv_reduce(features)).relu_())).relu_()
        return (self.bn_expand(self.conv_expand(inner)) + self.downsample(features)).relu_()


class _WeightNormLinear(nn.Module):
    """Written out, as torch's legacy weight-norm hook cannot be deep-copied into a teacher."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.out_features = out_features
        self.bias = nn.Parameter(torch.zeros(out_features))
        self.weight_g = nn.Parameter(torch.ones(out_features, 1))
        self.weight_v = nn.Parameter(torch.randn(out_features, in_features))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight_g * F.normalize(self.weight_v), self.bias)
