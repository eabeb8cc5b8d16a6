"""What is particular to steady. test_methods.py covers what it shares with the others."""

import pytest
import timm
import torch
from torch import nn

import adapters
from tests.adapters.tiny import batches, tiny_model


@pytest.mark.parametrize("radius", [0, 0.02])
def test_shallow_layers_stay_in_their_balls_and_deep_ones_stay_put(radius):
    source, adapter = tiny_model(), adapters.create("steady", tiny_model(), lr=0.05, radius=radius)
    for images in batches(20):
        adapter(images)
    for name, lean in [("stem", 1), ("layer1", 0.5), ("layer2", 0), ("layer3", 0), ("layer4", 0)]:
        before, after = (model.get_submodule(name)[1] for model in (source, adapter.model))
        distance = torch.cat([after.weight - before.weight, after.bias - before.bias]).norm()
        assert distance.item() == pytest.approx(radius * lean * before.weight.norm().item(), abs=1e-6)


def blended_by_hand(model, images, shares):
    features = images
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            share, (variance, mean) = shares.pop(0), torch.var_mean(features, (0, 2, 3), correction=0)
            statistics = mean.lerp(layer.running_mean, share), variance.lerp(layer.running_var, share)
            features = nn.functional.batch_norm(features, *statistics, layer.weight, layer.bias)
        elif not any(layer.children()):
            features = layer(features)
    return features


@pytest.mark.parametrize("affine", [True, False])
@torch.no_grad()
def test_deep_layers_normalise_with_blended_statistics(affine):
    model, (images, others) = tiny_model(), batches(2)
    model.layer4[1] = nn.BatchNorm2d(48, affine=affine)
    model.train()(others * 3)  # so that the stored statistics are not the defaults
    expected = blended_by_hand(model, images, [0, 0, 0, 0.4, 0.8])
    adapter = adapters.create("steady", model, source_share=0.8)
    torch.testing.assert_close(adapter.predict(images), expected, atol=1e-3, rtol=0)
    with adapter.statistics_of(images):
        torch.testing.assert_close(adapter.predict(images[:3]), expected[:3], atol=1e-3, rtol=0)


def test_it_runs_on_timms_fused_norm_and_activation():
    def logits(method, **options):
        torch.manual_seed(0)
        model = timm.create_model("test_efficientnet", num_classes=10)
        return adapters.create(method, model, **options)(nn.functional.interpolate(batches(1)[0], 64))

    assert torch.equal(logits("steady", source_share=0), logits("norm"))
    assert not torch.allclose(logits("steady"), logits("norm"))
