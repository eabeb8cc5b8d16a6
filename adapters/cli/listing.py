"""`adapters list`."""

import inspect
import sys
from typing import Annotated

from typer import Argument, Typer

from adapters.cli.arguments import RUNNING, require
from adapters.errors import AdaptersError

commands = Typer()

_OTHER_MODELS = {
    "NAME": "Any timm model, such as resnet18.a1_in1k.",
    "USER/REPO": "A transformers classifier or CLIP model, or its folder.",
    "open_clip:ARCH/TAG": "Zero-shot CLIP, such as open_clip:ViT-B-32/laion2b_s34b_b79k.",
    "file.py:factory": "Your own: a function or class that returns an nn.Module.",
}


@commands.command("list")
def show(what: Annotated[str | None, Argument(help="methods or models. [default: both]")] = None) -> None:
    """Show the methods, with their papers, options and needs, and the models."""
    listings = {"methods": _methods, "models": _models}
    if what is not None and what not in listings:
        raise AdaptersError.unknown("list", what, listings)
    require(*RUNNING)
    print("\n\n".join(listing() for name, listing in listings.items() if what in (name, None)))


def _methods() -> str:
    from adapters.core.choices import all_options
    from adapters.core.options import LearnerOptions
    from adapters.methods import METHODS, find_method, installed_methods, parts_for

    lines = []
    for name in [*METHODS, *installed_methods()]:
        try:
            method, _ = find_method(name)
        except AdaptersError as error:  # one broken package must not hide the rest
            lines.append(f"{name:<12} {error}")
            continue
        own = all_options(method.Options, *method.with_parts).model_fields
        needs: list[str] = [*method.needs, *(need for part in method.with_parts for need in part.needs)]
        if "source images" not in needs and any(each.calibration_images for each in (method, *method.with_parts)):
            needs.append("source images if given")
        facts = {
            "options": [option for option in own if option not in LearnerOptions.model_fields],
            "switches": [str(part.switch) for part in parts_for(method)],
            "needs": needs,
        }
        about = method.__doc__ or getattr(sys.modules.get(method.__module__), "__doc__", None) or "No description."
        lines.append(f"{name:<12} {about.strip().splitlines()[0]}")
        lines += [f"{'':<14} {title}: {', '.join(items)}" for title, items in facts.items() if items]
    return "\n".join(lines)


def _models() -> str:
    from adapters.models import NAMED

    models = {name: inspect.getdoc(loader) for name, loader in NAMED.items()} | _OTHER_MODELS
    return "\n".join(f"{name:<20} {about}" for name, about in models.items())
