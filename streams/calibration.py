"""Clean, unlabelled images for methods that want some, such as EATA's Fisher estimate."""

from pathlib import Path

import numpy as np

from streams.benchmark import Benchmark
from streams.chance import ranked
from streams.errors import StreamsError
from streams.render import Picture, Rendering
from streams.sources.arrays import list_npz
from streams.sources.files import images_under
from streams.sources.ids import stem


def clean_images(benchmark: Benchmark, source: str | Path, count: int) -> np.ndarray:
    """Up to `count` images from a folder or an .npz file, preprocessed as the benchmark's, as uint8 N×H×W×3.

    Any that is named like an image of the hold-out is left out.
    """
    path, manifest = Path(source).expanduser(), benchmark.manifest
    if path.is_dir():
        names = images_under(path)
        picture = lambda row: Picture(str(path / names[row]), path / names[row])  # noqa: E731
    elif path.suffix.lower() == ".npz" and path.is_file():
        listing = list_npz(path)
        names, picture = list(listing.names), listing.picture
    else:
        raise StreamsError(f"{path} is neither a folder of images nor an .npz file.")
    dataset = manifest.settings.dataset
    domains = benchmark.domains if dataset == "domainnet126" else benchmark.domains[:1]  # corruptions share ids
    held = {stem(item.source_id) for domain in domains for item in benchmark._index(domain)[0].holdout}
    rows = {name: row for row, name in enumerate(names) if stem(name) not in held}
    if len(rows) < 2:
        raise StreamsError(f"{path} has {len(rows)} image(s) that are not in the hold-out. Supply more.")

    def pixels(image: Picture) -> np.ndarray:
        resize = "squash" if dataset == "domainnet126" else "crop"
        fit = "exact" if image.upright_size() == manifest.image_size else resize
        return Rendering(manifest.image_size, "png", fit, upright=dataset == "folder").pixels(image)  # type: ignore[arg-type]

    return np.stack([pixels(picture(rows[name])) for name in ranked(rows, manifest.settings.seed, "clean")[:count]])
