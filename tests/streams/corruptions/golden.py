"""The original generators' outputs, and the measures that the golden README compares them by."""

import json
from functools import cache

import numpy as np
from PIL import Image

from tests.shared import SHARED

GOLDEN = SHARED / "golden" / "corruptions"
PHOTOS = ("astronaut", "chelsea", "coffee", "rocket", "camera")
DETERMINISTIC = (
    "defocus_blur",
    "zoom_blur",
    "brightness",
    "contrast",
    "pixelate",
    "jpeg_compression",
    "gaussian_blur",
    "saturate",
)


@cache
def picture(path):
    return np.array(Image.open(GOLDEN / path).convert("RGB"))


def photo(name, size):
    return picture(f"inputs/{size}/{name}.png")


def exact_outputs(name, severity, size):
    """Pairs of a clean photo and what the original makes of it."""
    if size == 32:
        tiles = picture(f"exact/32/{name}.png").reshape(5, 32, 5, 32, 3)
        return [(photo(each, 32), tiles[row, :, severity - 1]) for row, each in enumerate(PHOTOS)]
    photos = PHOTOS if severity == 5 else ("astronaut", "coffee")
    return [(photo(each, 224), picture(f"exact/224/{name}/{each}_s{severity}.png")) for each in photos]


class Recording:
    """Stands in for Draws, with what the original drew for the astronaut."""

    def __init__(self, name, severity, size):
        prefix = f"{name}.{severity}." if size == 32 else f"{name}_224.{severity}."
        with np.load(GOLDEN / "replay" / "draws.npz") as archive:
            self.fields = {key.removeprefix(prefix): archive[key] for key in archive if key.startswith(prefix)}
        self.output = self.fields["output"] if size == 32 else picture(f"replay/224/{name}_s{severity}.png")
        if name == "frost":
            self.fields["texture"] -= 1
            self.fields["top"], self.fields["left"] = self.fields["corner"]

    def normal(self, name, shape):
        return self.fields[name].astype(np.float32).reshape(shape)

    def uniform(self, name, shape, bound=1):
        assert 0 < np.abs(self.fields[name]).max() <= bound
        return self.fields[name].astype(np.float32).reshape(shape)

    def offsets(self, name, shape, reach):
        assert (self.fields[name].min(), self.fields[name].max()) == (-reach, reach - 1)
        return self.fields[name].reshape(shape)

    def between(self, name, low, high):
        assert low <= self.fields[name] <= high
        return float(self.fields[name])

    def index(self, name, count):
        assert 0 <= self.fields[name] < count
        return int(self.fields[name])


@cache
def reference_statistics():
    return json.loads((GOLDEN / "stats.json").read_text())


def statistics(clean, outputs):
    """The README's statistics, averaged over the corrupted versions of one image. Integers keep this quick."""
    x = np.moveaxis(clean, 2, 0).astype(np.int16, order="C")
    slope_h, slope_v = x[:, 1:-1, 2:] - x[:, 1:-1, :-2], x[:, 2:, 1:-1] - x[:, :-2, 1:-1]
    energy_h, energy_v = _dot(slope_h, slope_h) / 2, _dot(slope_v, slope_v) / 2
    frame = x.size - x[:, 2:-2, 2:-2].size
    rows = []
    for output in outputs:
        y = np.moveaxis(output, 2, 0).astype(np.int16, order="C")
        error = y - x
        distance = np.abs(error)
        laplace = 4 * y[:, 1:-1, 1:-1] - y[:, :-2, 1:-1] - y[:, 2:, 1:-1] - y[:, 1:-1, :-2] - y[:, 1:-1, 2:]
        mean = _mean(y)
        rows.append(
            {
                "mean": mean,
                "std": (_dot(y, y) / y.size - mean**2) ** 0.5,
                "mad": _mean(distance),
                "border_mad": (_sum(distance) - _sum(distance[:, 2:-2, 2:-2])) / frame,
                "diff_h": _mean(np.abs(y[:, :, 1:] - y[:, :, :-1])),
                "diff_v": _mean(np.abs(y[:, 1:] - y[:, :-1])),
                "laplace": (_dot(laplace, laplace) / laplace.size) ** 0.5,
                "chroma": _mean(y.max(axis=0) - y.min(axis=0)),
                "clipped": np.count_nonzero((y == 0) | (y == 255)) / y.size,
                "shift_h": _dot(error[:, 1:-1, 1:-1], slope_h) / energy_h,
                "shift_v": _dot(error[:, 1:-1, 1:-1], slope_v) / energy_v,
            }
        )
    return np.array([[row[name] for name in reference_statistics()["statistics"]] for row in rows]).mean(axis=0)


def _sum(array):
    return int(array.sum(dtype=np.int32))


def _mean(array):
    return _sum(array) / array.size


def _dot(one, other):
    return int(np.multiply(one, other, dtype=np.int32).sum(dtype=np.int64))


def share_of_tolerance(corrupt, name, severity, size, most_draws):
    """How far each statistic is from the original's, where 1 is the most that the README allows."""
    names, photos = reference_statistics()["statistics"], reference_statistics()["images"]
    reference = reference_statistics()["sizes"][str(size)][name][str(severity)]
    n = reference["draws"]
    k = min(n, most_draws)
    ours = []
    for number, each in enumerate(photos):
        clean = photo(each, size)
        ours.append(statistics(clean, (corrupt(clean, name, severity, number * n + draw) for draw in range(k))))
    theirs = np.mean([reference[each]["mean"] for each in photos], axis=0)
    error = np.sqrt(np.square([reference[each]["sd"] for each in photos]).sum(axis=0) * (1 / n + 1 / k)) / 4
    floor = [{"clipped": 0.005, "shift_h": 0.01, "shift_v": 0.01}.get(statistic, 0.05) for statistic in names]
    tolerance = 4.5 * error + 0.002 * np.abs(theirs) + floor
    return dict(zip(names, np.abs(np.mean(ours, axis=0) - theirs) / tolerance, strict=True))
