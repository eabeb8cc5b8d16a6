"""The methods, one file each."""

import re
import zlib
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

from torch import nn

from adapters.core.adapter import Adapter
from adapters.core.learner import Learner
from adapters.core.options import LearnerOptions
from adapters.core.process import plain_modes, seeded
from adapters.errors import AdaptersError
from adapters.methods.adacontrast import Adacontrast
from adapters.methods.asr import Asr, AsrEta
from adapters.methods.cmf import Cmf
from adapters.methods.come import Come
from adapters.methods.cotta import Cotta
from adapters.methods.delta import Delta
from adapters.methods.deyo import Deyo
from adapters.methods.eata import Eata, Eta
from adapters.methods.foreign import Foreign, foreign
from adapters.methods.frozen import Norm, Source
from adapters.methods.lame import Lame
from adapters.methods.memo import Memo
from adapters.methods.neo import Neo
from adapters.methods.norm_alpha import NormAlpha
from adapters.methods.norm_ema import NormEma
from adapters.methods.note import Note
from adapters.methods.pan import Pan
from adapters.methods.petta import Petta
from adapters.methods.rdumb import Rdumb
from adapters.methods.rmt import Rmt
from adapters.methods.roid import Roid
from adapters.methods.rotta import Rotta
from adapters.methods.rpl import Rpl
from adapters.methods.santa import Santa
from adapters.methods.sar import Sar
from adapters.methods.steady import Steady
from adapters.methods.t3a import T3a
from adapters.methods.tent import Tent
from adapters.methods.tribe import Tribe
from adapters.methods.unmix import Unmix
from adapters.methods.zerosiam import Zerosiam
from adapters.models.wrappers import first_weight
from adapters.plugins import load_plugin

ENTRY_POINTS = "tta_streams.methods"

METHODS: dict[str, type[Adapter]] = {
    re.sub(r"(?<=.)([A-Z])", r"_\1", method.__name__).lower(): method
    for group in [
        (Source, Norm, NormAlpha, NormEma, Unmix, Pan, Lame, T3a, Neo),  # no gradients
        (Tent, Eta, Eata, Sar, Deyo, Rpl, Come, Zerosiam, Delta, Note, Memo, Steady),
        (Rdumb, Roid, Cmf, Asr, AsrEta),  # for long streams
        (Cotta, Rotta, Tribe, Petta, Adacontrast, Santa, Rmt),  # with a teacher or an anchor
    ]
    for method in group
}


def installed_methods() -> dict[str, str]:
    """Those that other packages register, as `module:name`. A built-in name cannot be taken."""
    points = entry_points(group=ENTRY_POINTS)
    return {point.name.lower(): f"{point.module}:{point.attr}" for point in points if point.name.lower() not in METHODS}


def find_method(name: str) -> tuple[type[Adapter], str | None]:
    """The method's class and, for a user's own, the digest of its files."""
    if name.lower() in METHODS:
        return METHODS[name.lower()], None
    if ":" not in name and name.lower() not in (installed := installed_methods()):
        raise AdaptersError.unknown("method", name, [*METHODS, *installed])
    method, digest = load_plugin(name if ":" in name else installed[name.lower()])
    return _as_class(method, name.rpartition(":")[2]), digest


def name_of(method: type[Adapter], asked_for: str) -> str:
    """What results call it."""
    return method.__name__.lower() if ":" in asked_for else asked_for.lower()


def create(method: str | type[Adapter] | Callable[..., Any], model: nn.Module, **options: Any) -> Adapter:
    """Wrap `model`, which is then adapted in place. `method` is a name, `file.py:name`, a class or a function."""
    chosen = (
        find_method(method)[0] if isinstance(method, str) else _as_class(method, getattr(method, "__name__", "own"))
    )
    if not issubclass(chosen, Learner):
        is_foreign = issubclass(chosen, Foreign)
        if options.get("logit_adjustment"):
            reason = "computes its own loss" if is_foreign else "trains nothing"
            raise AdaptersError(f"{chosen.__name__.lower()} {reason}, so logit adjustment has nothing to adjust.")
        if options.get("pan") and not issubclass(chosen, Pan):
            raise AdaptersError(
                f"{chosen.__name__.lower()} cannot take pan's statistics. Use pan itself, or a Learner."
            )
        # So that one set of options can serve a loop over methods. A foreign one trains, and must not ignore `lr`.
        unused = {"logit_adjustment", "visible_classes", *([] if is_foreign else LearnerOptions.model_fields)}
        options = {
            name: value for name, value in options.items() if name not in unused - set(chosen.Options.model_fields)
        }
    if chosen.is_built_in():
        return chosen(model, **options)
    # A user's constructor may make tensors, and random ones.
    with plain_modes(first_weight(model).device), seeded(zlib.crc32(str(options.get("seed") or 0).encode())):
        return chosen(model, **options)


def _as_class(method: Any, name: str) -> type[Adapter]:
    if isinstance(method, type) and issubclass(method, Adapter):
        return method
    if not callable(method):
        raise AdaptersError(f"{name} is not a method. Subclass adapters.Learner, or write a function of a model.")
    return foreign(method, name)
