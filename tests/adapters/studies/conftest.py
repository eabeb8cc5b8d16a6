import pytest

from tests.adapters.tiny import MODEL
from tests.samples import write_npz


@pytest.fixture
def recipe(tmp_path):
    """Writes a recipe with these lines after those for the `benchmark` fixture's settings."""
    write_npz(tmp_path / "source.npz")

    def write(methods, top=""):
        (tmp_path / "recipe.toml").write_text(
            f"""{top}
            [run]
            model = '{MODEL}'
            batch_size = 16
            eval_points = 4
            device = "cpu"
            drift = true

            [[benchmarks]]
            dataset = "folder"
            source = "source.npz"
            cir = 0.3
            severity = 2
            domains = ["gaussian_noise", "contrast"]
            length = 200

            [[methods]]
            {methods}
            """,
            encoding="utf-8",
        )
        return tmp_path / "recipe.toml"

    return write
