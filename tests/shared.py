"""Where the checkout is, and the real images and other people's outputs that are kept beside it and never in it."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared, with the real data, is absent")
