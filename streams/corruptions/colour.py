"""Brightness, contrast and saturation."""

import numpy as np

from streams.corruptions.draws import Draws
from streams.corruptions.kernels import kernel, level


def brightness(image: np.ndarray, draws: Draws, lift: float) -> np.ndarray:
    return _brighten(image.ravel(), np.float32(255 * lift)).reshape(image.shape)


def contrast(image: np.ndarray, draws: Draws, factor: float) -> np.ndarray:
    return _fade_to_mean(image.ravel(), factor).reshape(image.shape)


def saturate(image: np.ndarray, draws: Draws, gain: float, lift: float) -> np.ndarray:
    return _saturate(image.ravel(), float(gain), float(lift)).reshape(image.shape)


@kernel
def _brighten(values: np.ndarray, lift: np.float32) -> np.ndarray:
    """Raising HSV's value scales a pixel's channels alike; black turns grey."""
    out = np.empty_like(values)
    for i in range(values.size // 3):
        rgb = np.float32(values[3 * i]), np.float32(values[3 * i + 1]), np.float32(values[3 * i + 2])
        top = max(rgb[0], rgb[1], rgb[2])
        lifted = min(top + lift, np.float32(255))
        gain = lifted / max(top, np.float32(1))
        for c in range(3):
            out[3 * i + c] = level(lifted - (top - rgb[c]) * gain)
    return out


@kernel
def _fade_to_mean(values: np.ndarray, factor: float) -> np.ndarray:
    pixels = values.size // 3
    red = green = blue = 0
    for i in range(pixels):
        red += values[3 * i]
        green += values[3 * i + 1]
        blue += values[3 * i + 2]
    share = (1 - factor) / pixels
    base = np.float32(share * red), np.float32(share * green), np.float32(share * blue)
    out = np.empty_like(values)
    for i in range(pixels):
        for c in range(3):
            out[3 * i + c] = level(base[c] + np.float32(factor) * np.float32(values[3 * i + c]))
    return out


@kernel
def _saturate(values: np.ndarray, gain: float, lift: float) -> np.ndarray:
    """To HSV and back in float64. A closed form would miss the original's rounding, which darkens 1 value in 10."""
    out = np.empty_like(values)
    for i in range(values.size // 3):
        red, green, blue = values[3 * i] / 255, values[3 * i + 1] / 255, values[3 * i + 2] / 255
        top = max(red, green, blue)
        chroma = top - min(red, green, blue)
        start = 4.0 if blue == top else 2.0 if green == top else 0.0
        tilt = red - green if blue == top else blue - red if green == top else green - blue
        turns = (start + tilt / chroma) / 6 if chroma else 0.0
        hue = 6 * (turns - np.floor(turns))
        saturation = min((chroma / top if chroma else 0.0) * gain + lift, 1.0)

        sector = np.floor(hue)
        bottom = top * (1 - saturation)
        falling = top * (1 - (hue - sector) * saturation)
        rising = top * (1 - (1 - (hue - sector)) * saturation)
        for c in range(3):
            phase = (np.int32(sector) - 2 * c) + (6 if sector < 2 * c else 0)  # sectors past the channel's own hue
            value = falling if phase == 1 else rising if phase == 4 else bottom if 1 < phase < 4 else top
            out[3 * i + c] = np.int32(255 * value)
    return out
