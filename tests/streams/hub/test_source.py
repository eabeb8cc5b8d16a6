"""An image dataset on the Hub as the source of a build."""

import subprocess
import sys

import datasets
from PIL import Image

import streams
from tests.samples import arrays, hashes, write_npz
from tests.streams.hub.stand_in import Repo

SETTINGS = {"cir": 0.3, "domains": ["contrast"], "length": 50}
BUILD = f"""
import sys, datasets, streams

datasets.config.USE_PARQUET_EXPORT = False  # which would ask another host
streams.build("folder", sys.argv[1], source="hf://datasets/lab/photos", **{SETTINGS})
"""


def test_it_builds_as_a_local_copy_does_and_fetches_one_split(hub, tmp_path):
    images, labels = arrays()
    table = datasets.Dataset.from_dict({"image": list(map(Image.fromarray, images)), "label": labels})
    table.to_parquet(tmp_path / "table.parquet")
    hub.repos["lab/photos"] = repo = Repo(private=False)
    data = (tmp_path / "table.parquet").read_bytes()
    repo.commit(repo.files | {f"data/{split}-00000-of-00001.parquet": data for split in ("train", "test")})

    done = subprocess.run([sys.executable, "-c", BUILD, tmp_path / "from_hub"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    local = streams.build("folder", tmp_path / "local", source=write_npz(tmp_path / "local.npz"), **SETTINGS)
    assert hashes(tmp_path / "from_hub") == hashes(local.path)
    assert hub.seen("GET .*test-00000")
    assert not hub.seen("GET .*train-00000")
