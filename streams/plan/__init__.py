"""The plan: which image comes at each position. A pure function of the settings and the (id, label) lists."""

from streams.plan.domain import Domain, Item, Phase, fingerprint
from streams.plan.scenarios import make_plan
from streams.plan.split import Catalogue

__all__ = ["Catalogue", "Domain", "Item", "Phase", "fingerprint", "make_plan"]
