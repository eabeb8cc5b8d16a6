"""The methods, one file each."""

from typing import Any

from torch import nn

from adapters.core.adapter import Adapter
from adapters.core.learner import Learner
from adapters.core.options import LearnerOptions
from adapters.errors import AdaptersError
from adapters.methods.cotta import Cotta
from adapters.methods.deyo import Deyo
from adapters.methods.eata import Eata, Eta
from adapters.methods.frozen import Norm, Source
from adapters.methods.lame import Lame
from adapters.methods.rdumb import Rdumb
from adapters.methods.roid import Roid
from adapters.methods.rotta import Rotta
from adapters.methods.sar import Sar
from adapters.methods.steady import Steady
from adapters.methods.tent import Tent
from adapters.plugins import load_plugin

METHODS: dict[str, type[Adapter]] = {
    method.__name__.lower(): method
    for method in (Source, Norm, Lame, Tent, Eta, Eata, Sar, Deyo, Cotta, Rdumb, Roid, Rotta, Steady)
}


def find_method(name: str) -> tuple[type[Adapter], str | None]:
    """The method's class and, for a user's own, the digest of its file."""
    if ":" not in name:
        if name.lower() not in METHODS:
            raise AdaptersError.unknown("method", name, METHODS)
        return METHODS[name.lower()], None
    method, digest = load_plugin(name)
    if not (isinstance(method, type) and issubclass(method, Adapter)):
        raise AdaptersError(f"{name} is not a method. Subclass adapters.Learner or adapters.Adapter.")
    return method, digest


def create(method: str | type[Adapter], model: nn.Module, **options: Any) -> Adapter:
    """Wrap `model`, which is then adapted in place. `method` is a name, `file.py:Class` or a class."""
    chosen = find_method(method)[0] if isinstance(method, str) else method
    if not issubclass(chosen, Learner):
        if options.get("logit_adjustment"):
            raise AdaptersError(f"{chosen.__name__.lower()} trains nothing, so logit adjustment has nothing to adjust.")
        # So that one set of options can serve a loop over methods.
        unused = {*LearnerOptions.model_fields, "visible_classes"} - set(chosen.Options.model_fields)
        options = {name: value for name, value in options.items() if name not in unused}
    return chosen(model, **options)
