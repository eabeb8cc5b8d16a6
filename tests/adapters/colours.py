"""A model that is right about the made-up images of `tests.samples`, with its outputs in any order."""

import numpy as np
import torch
from torch import nn

from tests.samples import picture

MODEL = f"{__file__}:nearest_colour"


def nearest_colour(labels=range(4)):
    """Output i is the class `labels[i]`."""
    centres = torch.tensor(np.stack([picture(label, 0).mean((0, 1)) / 255 for label in labels])).float()
    model = nn.Sequential(nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, len(centres)))
    model[3].weight.data, model[3].bias.data = 20 * centres, -10 * centres.square().sum(1)
    return model


def with_a_background():
    model = nearest_colour([7, 3, 1, 0, 2])
    model.class_names = ["background", "wren", "robin", "barn owl", "swift"]
    return model
