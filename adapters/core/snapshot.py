"""All that an object can reach, remembered so that changes can be named or undone. It is for code that is not ours."""

import logging
import random
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

_OPAQUE = (type, ModuleType, logging.Logger, str, bytes, int, float, torch.jit.ScriptFunction)
_ABSENT = object()


class Snapshot:
    """`opaque` types are not looked into, and `ignored` attributes are left alone. Module globals are out of reach."""

    def __init__(self, root: object, opaque: tuple[type, ...] = (), ignored: Collection[str] = ()) -> None:
        self._ignored = ignored
        self._containers: list[tuple[str, Any, dict[Any, Any]]] = []
        self._arrays: list[tuple[str, Any, Any, Any]] = []
        self._generators: list[Callable[[], object]] = []
        seen, waiting = {}, deque([("", root)])
        while waiting:
            path, thing = waiting.popleft()
            if id(thing) not in seen and thing is not None and not isinstance(thing, _OPAQUE + opaque):
                seen[id(thing)] = thing
                waiting.extend((_joined(path, key), part) for key, part in self._remember(path, thing))

    def changes(self, exempt: Callable[[Any], bool] = lambda _: False) -> Iterator[tuple[str, Any]]:
        """The path and present value of each thing that has changed."""
        for path, container, before in self._containers:
            now = self._items(container)
            for key in before | now:
                if not _same(before.get(key, _ABSENT), value := now.get(key, _ABSENT)) and not exempt(value):
                    yield _joined(path, key), value
        for path, array, values, _ in self._arrays:
            if not exempt(array) and not _equal(array, values):
                yield path, array

    @torch.no_grad()
    def restore(self, exempt: Callable[[Any], bool] = lambda _: False) -> None:
        for _, container, before in self._containers:
            if isinstance(container, dict):
                kept = {key: value for key, value in container.items() if key in self._ignored or exempt(value)}
                container.clear()
                for key, value in (before | kept).items():
                    container[key] = value
            elif isinstance(container, CellType):
                container.cell_contents = before[0]
            else:
                container.clear()
                (container.update if isinstance(container, set) else container.extend)(before.values())
        for _, array, values, extras in self._arrays:
            if isinstance(array, np.ndarray):
                array[...] = values
            elif not exempt(array):
                data, requires_grad, gradient = extras
                array.data = data.copy_(values)
                if array.is_leaf:
                    array.requires_grad_(requires_grad).grad = None if gradient is None else gradient.clone()
        for rewind in self._generators:
            rewind()

    def _remember(self, path: str, thing: Any) -> list[tuple[Any, Any]]:
        """Returns what `thing` holds."""
        if isinstance(thing, Tensor):
            gradient = thing.grad.clone() if thing.is_leaf and thing.grad is not None else None
            self._arrays.append((path, thing, thing.detach().clone(), (thing.data, thing.requires_grad, gradient)))
        elif isinstance(thing, np.ndarray):
            self._arrays += [(path, thing, thing.copy(), None)] if thing.flags.writeable else []
        elif isinstance(thing, torch.Generator | np.random.RandomState):
            self._generators.append(partial(thing.set_state, thing.get_state()))  # type: ignore[arg-type]
        elif isinstance(thing, np.random.Generator):
            self._generators.append(partial(setattr, thing.bit_generator, "state", thing.bit_generator.state))
        elif isinstance(thing, random.Random):
            self._generators.append(partial(thing.setstate, thing.getstate()))
        elif isinstance(thing, dict | list | set | deque | CellType):
            self._containers.append((path, thing, items := self._items(thing)))
            return list(items.items())
        elif isinstance(thing, tuple):
            return list(enumerate(thing))
        elif isinstance(thing, FunctionType):
            return list(zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True))
        elif isinstance(thing, MethodType | partial):
            return [("", getattr(thing, name, None)) for name in ("__self__", "func", "args", "keywords")]
        elif hasattr(thing, "__dict__"):
            return [("", vars(thing))]
        return []

    def _items(self, container: Any) -> dict[Any, Any]:
        if isinstance(container, dict):
            return {key: value for key, value in container.items() if key not in self._ignored}
        if isinstance(container, CellType):
            with suppress(ValueError):  # a variable that has no value yet
                return {0: container.cell_contents}
            return {0: None}
        return dict(enumerate(container))


def _joined(path: str, key: object) -> str:
    shown = isinstance(key, str | int) and key not in ("", "_modules", "_parameters", "_buffers")
    return f"{path}.{key}".lstrip(".") if shown else path


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor) and first is not second:
        return _equal(first, second)
    return first is second or (isinstance(first, str | int | float) and type(first) is type(second) and first == second)


def _equal(first: Any, second: Any) -> bool:
    """Two NaNs are equal here."""
    if first.shape != second.shape or getattr(first, "device", None) != getattr(second, "device", None):
        return False
    return bool(((first == second) | ((first != first) & (second != second))).all())
