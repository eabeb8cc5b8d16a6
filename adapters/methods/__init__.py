"""The methods, one file each."""

import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import entry_points
from typing import Any

from torch import nn

from adapters.core.adapter import Adapter
from adapters.core.choices import all_options, is_ours
from adapters.core.learner import Learner
from adapters.core.options import LearnerOptions, Options
from adapters.core.part import Part
from adapters.core.process import plain_modes, seeded
from adapters.core.session import Session
from adapters.core.wrapper import Wrapper, around
from adapters.errors import AdaptersError
from adapters.methods.adacontrast import Adacontrast
from adapters.methods.asr import Asr, AsrEta
from adapters.methods.cmf import Cmf
from adapters.methods.come import Come
from adapters.methods.cotta import Cotta
from adapters.methods.delta import Delta
from adapters.methods.deyo import Deyo
from adapters.methods.dpcore import Dpcore
from adapters.methods.eata import Eata, Eta
from adapters.methods.foa import Foa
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
from adapters.methods.reservoir import Reservoir
from adapters.methods.rmt import Rmt
from adapters.methods.roid import Roid
from adapters.methods.rotta import Rotta
from adapters.methods.rpl import Rpl
from adapters.methods.santa import Santa
from adapters.methods.sar import Sar
from adapters.methods.spa import Spa
from adapters.methods.stata import Stata
from adapters.methods.steady import Steady
from adapters.methods.t3a import T3a
from adapters.methods.tda import Tda
from adapters.methods.tent import Tent
from adapters.methods.tribe import Tribe
from adapters.methods.trio import Trio
from adapters.methods.unient import Unient
from adapters.methods.unmix import Unmix
from adapters.methods.zero import Zero
from adapters.methods.zerosiam import Zerosiam
from adapters.models.wrappers import first_weight
from adapters.parts import SWITCHED
from adapters.plugins import load_plugin

ENTRY_POINTS = "tta_streams.methods"

METHODS: dict[str, type[Adapter]] = {
    re.sub(r"(?<=.)([A-Z])", r"_\1", method.__name__).lower(): method
    for group in [
        (Source, Norm, NormAlpha, NormEma, Unmix, Pan, Trio, Lame, T3a, Neo, Stata, Tda, Zero),  # no gradients
        (Tent, Eta, Eata, Sar, Deyo, Rpl, Come, Zerosiam, Spa, Delta, Note, Memo, Unient, Steady),
        (Rdumb, Roid, Cmf, Asr, AsrEta, Reservoir),  # for long streams
        (Cotta, Rotta, Tribe, Petta, Adacontrast, Santa, Rmt),  # with a teacher or an anchor
        (Foa, Dpcore),  # with a prompt
    ]
    for method in group
}
"""The built-in methods' classes by name, to pass to `create` or to subclass."""


def installed_methods() -> dict[str, str]:
    """Those that other packages register, as `module:name`. A built-in name cannot be taken."""
    points = entry_points(group=ENTRY_POINTS)
    return {point.name.lower(): f"{point.module}:{point.attr}" for point in points if point.name.lower() not in METHODS}


def find_method(
    asked: str | type[Adapter] | Callable[..., Any], options: Mapping[str, Any] | None = None
) -> tuple[type[Adapter], str | None]:
    """The method's class and, for a user's own, the digest of its files. Given options, a wrapper has its base."""
    method, digest = _found(asked)
    if options is None or not issubclass(method, Wrapper) or method.wrapped:
        return method, digest
    base, of_base = find_method(options.get("base") or method.Options.model_fields["base"].default)
    both = around(method, base)  # type: ignore[arg-type]  # mypy takes a class for unhashable
    return both, "".join(filter(None, [digest, of_base])) or None


def _found(name: str | Callable[..., Any]) -> tuple[type[Adapter], str | None]:
    if not isinstance(name, str):
        return _as_class(name, getattr(name, "__name__", "own")), None
    if name.lower() in METHODS:
        return METHODS[name.lower()], None
    if ":" not in name and name.lower() not in (installed := installed_methods()):
        raise AdaptersError.unknown("method", name, [*METHODS, *installed])
    method, digest = load_plugin(name if ":" in name else installed[name.lower()])
    return _as_class(method, name.rpartition(":")[2]), digest


def name_of(method: type[Adapter], asked_for: str) -> str:
    """What results call it."""
    return method.__name__.lower() if ":" in asked_for else asked_for.lower()


def find_part(part: str | type[Part]) -> tuple[type[Part], str | None]:
    """The part's class and, if it was named as `file.py:Class`, the digest of its files."""
    found, digest = load_plugin(part) if isinstance(part, str) else (part, None)
    if not (isinstance(found, type) and issubclass(found, Part)):
        raise AdaptersError(f"{part} is not a part. Give a subclass of adapters.parts.Part, or file.py:Class.")
    return found, digest


def parts_for(method: type[Adapter], parts: Iterable[str | type[Part]] = ()) -> list[type[Part]]:
    """Those that a switch can add to this method, and then the caller's own."""
    switched = [part for part in SWITCHED if issubclass(method, part.offered_to)]
    return [*switched, *(find_part(part)[0] for part in parts)]


def parts_refused(method: type[Adapter]) -> list[type[Part]]:
    """Those whose switch must be off, as the method neither is offered them nor always has them."""
    available = [*method.with_parts, *parts_for(method)]
    return [part for part in SWITCHED if not any(issubclass(each, part) for each in available)]


def create(
    method: str | type[Adapter] | Callable[..., Any],
    model: nn.Module,
    parts: Iterable[str | type[Part]] = (),
    **options: Any,
) -> Session:
    """Put a method to work on a model, which is then adapted in place.

    Args:
        method: A method's name, `file.py:name`, a subclass of `Adapter`, or a function from a model to a module that
            adapts when it is called.
        model: Any classifier. Give each method a copy of its own.
        parts: Subclasses of `Part` to add to the method, or their names as `file.py:Class`.
        **options: Those of the method and of its parts, such as `lr=1e-3` or `logit_adjustment=True`.
    """
    chosen, _ = find_method(method, options)
    offered = parts_for(chosen, parts)
    if not issubclass(chosen, Learner):
        options = _without_training(chosen, offered, options)
    if is_ours(chosen):
        return Session(chosen(model, parts=offered, **options))
    # A user's constructor may make tensors, and random ones.
    with plain_modes(first_weight(model).device), seeded(zlib.crc32(str(options.get("seed") or 0).encode())):
        return Session(chosen(model, parts=offered, **options))


def _without_training(method: type[Adapter], offered: list[type[Part]], options: dict[str, Any]) -> dict[str, Any]:
    """One set of options can serve a loop over methods, so those that only a `Learner` has are dropped."""
    is_foreign = issubclass(method, Foreign)
    for part in parts_refused(method):
        if options.get(switch := str(part.switch)):
            name, reason = method.__name__.lower(), method.why_not_adjusted
            raise AdaptersError(f"{name} {reason}, so it cannot take {switch.replace('_', ' ')}.")
    # A foreign method trains, and must not ignore `lr`. A part's settings come only with its switch.
    named = [part for part in SWITCHED if options.get(str(part.switch)) is not None]
    unused = set(all_options(Options if is_foreign else LearnerOptions, *named).model_fields)
    unused -= set(all_options(method.Options, *method.with_parts, *offered).model_fields)
    return {name: value for name, value in options.items() if name not in unused}


def _as_class(method: Any, name: str) -> type[Adapter]:
    if isinstance(method, type) and issubclass(method, Adapter):
        return method
    if not callable(method):
        raise AdaptersError(f"{name} is not a method. Subclass adapters.Learner, or write a function of a model.")
    return foreign(method, name)
