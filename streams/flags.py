"""A command's flags from the fields of a pydantic model, so that an option is declared once."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

Command = Callable[..., None]


def with_flags(
    model: type[BaseModel],
    *,
    only: Collection[str] | None = None,
    skip: Collection[str] = (),
    names: Mapping[str, str] | None = None,
) -> Callable[[Command], Command]:
    """Return a decorator that gives a typer command a flag for each field of `model`.

    The command receives the flags that were typed as `**keywords`, under the fields' names, and leaves defaults and
    checks to the model. A field's `description` is its help, and its `examples` are listed as its choices. A boolean
    field is a switch, and a tuple may be repeated.

    Args:
        model: The pydantic model whose fields become flags.
        only: The fields to take. By default these are all that the command does not declare itself.
        skip: The fields to leave out.
        names: The flags that are not named after their field, as in `{"domains": "--domain"}`.
    """

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        taken = {*skip, *(parameter.name for parameter in own)}
        flags = {
            name: _parameter(name, model.model_fields[name], (names or {}).get(name, f"--{name.replace('_', '-')}"))
            for name in (model.model_fields if only is None else only)
            if name not in taken
        }

        @functools.wraps(command)
        def run(**values: Any) -> None:
            untyped = {name for name, flag in flags.items() if values[name] is flag.default or values[name] == []}
            command(**{name: value for name, value in values.items() if name not in untyped})

        # Flags come after the command's arguments, and before the options that it declares after a `*`.
        parameters = [p for p in own if p.kind != p.KEYWORD_ONLY] + list(flags.values())
        parameters += [p for p in own if p.kind == p.KEYWORD_ONLY]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _parameter(name: str, field: FieldInfo, flag: str) -> inspect.Parameter:
    from typer import Option

    kind, text = _without_none(field.annotation), field.description or ""
    repeated = get_origin(kind) in (tuple, list)
    if repeated:
        kind, text = _without_none(get_args(kind)[0]), f"{text} May be repeated."
    default: object = inspect.Parameter.empty if field.is_required() else None
    if kind is bool and field.default is False:
        default = False
    elif kind is bool:
        if field.default is True:
            text += f" [default: {flag[2:]}]"
        flag = f"{flag}/--no-{flag[2:]}"
    elif isinstance(field.default, str | int | float):
        text += f" [default: {field.default}]"
    choices = get_args(kind) if get_origin(kind) is Literal else field.examples
    metavar = f"[{'|'.join(map(str, choices))}]" if choices else None
    word: Any = kind if kind in (bool, int, float, Path) else str  # the model reads the rest, and words the error
    option = Option(flag, help=text.strip(), metavar=metavar, show_default=False)
    annotation = Annotated[(list[word] if repeated else word) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _without_none(annotation: Any) -> Any:
    """`Annotated[int, ...] | None` is `int`."""
    kinds = [kind for kind in get_args(annotation) if kind is not NoneType]
    origin = get_origin(annotation)
    if origin is Annotated or (origin in (Union, UnionType) and len(kinds) == 1):
        return _without_none(kinds[0])
    return annotation
