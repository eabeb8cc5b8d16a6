"""Pretend GPUs. The values stay in RAM, a ledger says which card each storage is on, and CUDA's rules are enforced.

It shows where tensors are and for how long, as Python sees them. It knows nothing of kernels, streams or speed.
"""

import time
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from torch.overrides import TorchFunctionMode

HOST = torch.device("cpu")
CARDS, CARD_BYTES = 2, 24 * 10**9

# Besides copies and indexing, only these take a tensor from the host beside a card's, and only a single number.
TAKE_A_HOST_NUMBER = {"add", "sub", "mul", "div", "truediv", "pow", "and", "or", "eq", "ne", "lt", "le", "gt", "ge"}
IGNORE_THE_OTHERS_PLACE = {"copy_", "view_as", "new_tensor", "_has_compatible_shallow_copy_type", "__set__"}

_Generator, _from_dlpack, _empty_strided = torch.Generator, torch.from_dlpack, torch.empty_strided


class WrongDevice(Exception):
    """Not a RuntimeError, so that nothing under test takes it for a fault that it knows."""


class PlacedGenerator(_Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.kind = torch.device(device).type
        return generator

    def __init__(self, device="cpu"):
        pass


class Clock:
    """For events and streams alike."""

    def __init__(self, *_, **__):
        self.made = time.perf_counter()

    def record_event(self, event):
        return event

    def synchronize(self):
        pass

    def elapsed_time(self, later):
        return 1000 * (later.made - self.made)


def tensors_in(thing):
    if isinstance(thing, torch.Tensor):
        return [thing]
    parts = thing.values() if isinstance(thing, dict) else thing if isinstance(thing, list | tuple) else ()
    return [tensor for part in parts for tensor in tensors_in(part)]


class Machine(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.current = 0
        self.used = set()  # the cards that have ever held anything
        self._ledger = WeakKeyDictionary()

    def allocated(self, _=None):
        return sum(storage.nbytes() for storage in list(self._ledger))

    def place_of(self, tensor):
        with torch._C.DisableTorchFunction():
            return self._ledger.get(tensor.untyped_storage(), HOST)

    def __torch_function__(self, function, types, arguments=(), named=None):
        name, named = getattr(function, "__name__", ""), dict(named or {})
        if name == "__get__":
            return self._attribute(function, *arguments)
        if name == "_parse_to":  # Module.to asks it where a tensor is
            parsed, like = function(*arguments, **named), tensors_in(arguments)
            return (self.place_of(like[0]), *parsed[1:]) if like else parsed
        if name in ("to", "cuda", "cpu"):
            return self._moved(name, *arguments, **named)
        place = self._place_of_result(name, arguments, named)
        if named.get("device") is not None and torch.device(named["device"]).type != "meta":
            place, named["device"] = self._resolved(named["device"]), HOST
        if named.get("generator") is not None and getattr(named["generator"], "kind", "cpu") != place.type:
            raise WrongDevice(f"{name} makes a tensor on {place} with another device's generator")
        return self._entered(function(*arguments, **named), place)

    def _place_of_result(self, name, arguments, named):
        tensors = tensors_in(arguments[0] if name == "__deepcopy__" else [arguments, named])
        places = [self.place_of(tensor) for tensor in tensors]
        if not (cards := set(places) - {HOST}):
            return HOST
        if name in IGNORE_THE_OTHERS_PLACE:
            return places[0]
        if name in ("numpy", "__array__", "pin_memory"):
            raise WrongDevice(f"{name} of a tensor on {places[0]}")
        from_host = [tensor for tensor, place in zip(tensors, places, strict=True) if place == HOST]
        if name in ("__getitem__", "__setitem__"):
            is_allowed = all(self.place_of(index) in (HOST, places[0]) for index in tensors_in(arguments[1]))
            is_allowed = is_allowed and all(
                self.place_of(v) == places[0] or not v.ndim for v in tensors_in(arguments[2:])
            )
            cards = {places[0]}
        else:
            in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
            is_arithmetic = name.removeprefix("__r").removeprefix("__i").strip("_") in TAKE_A_HOST_NUMBER
            is_allowed = not from_host or (is_arithmetic and not any(tensor.ndim for tensor in from_host))
            is_allowed = is_allowed and len(cards) == 1 and not (in_place and places[0] == HOST)
        if not is_allowed:
            raise WrongDevice(f"{name} of tensors on {', '.join(map(str, places))}")
        return cards.pop()

    def _attribute(self, getter, tensor):
        place = self.place_of(tensor)
        facts = {"device": place, "is_cuda": True, "is_cpu": False} if place != HOST else {}
        name = getattr(getter.__self__, "__name__", "")
        return facts[name] if name in facts else self._entered(getter(tensor), place)

    def _moved(self, name, tensor, *wishes, copy=False, non_blocking=False, **named):
        here = place = self.place_of(tensor)
        dtype = tensor.dtype
        for wish in [*([] if name == "to" else [name]), *wishes, *named.values()]:
            if isinstance(wish, torch.Tensor):
                place, dtype = self.place_of(wish), wish.dtype
            elif isinstance(wish, torch.dtype):
                dtype = wish
            elif isinstance(wish, str | torch.device):
                place = self._resolved(wish)
        return self._entered(tensor.to(dtype, copy=copy or place != here), place)

    def _resolved(self, device):
        device = torch.device(device)
        return torch.device("cuda", self.current) if device == torch.device("cuda") else device

    def _entered(self, result, place):
        if place.type == "cuda":
            with torch._C.DisableTorchFunction():
                for tensor in tensors_in(result):
                    self._ledger[tensor.untyped_storage()] = place
                    self.used.add(place.index)
        return result

    # What stands in for torch's functions that no mode sees

    def set_device(self, device):
        self.current = device if isinstance(device, int) else self._resolved(device).index

    @contextmanager
    def device(self, device):
        before = self.current
        try:
            self.set_device(before if device == -1 else device)
            yield
        finally:
            self.current = before

    def from_dlpack(self, tensor):
        if (place := self.place_of(tensor)).index not in (None, self.current):
            raise WrongDevice(f"DLPack of a tensor on {place}, while cuda:{self.current} is current")
        with torch._C.DisableTorchFunction():
            return self._entered(_from_dlpack(tensor), place)

    def empty_strided(self, *sizes, device, **named):
        """The backward pass calls it, and is out of a mode's sight."""
        return self._entered(_empty_strided(*sizes, device=HOST, **named), torch.device(device))


@contextmanager
def pretend_cards(monkeypatch):
    machine = Machine()
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": CARDS,
        "get_device_name": "Pretend card",
        "mem_get_info": (CARD_BYTES, CARD_BYTES),
        **dict.fromkeys(["empty_cache", "reset_peak_memory_stats", "synchronize"]),
    }
    cuda = {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()}
    cuda |= {"set_device": machine.set_device, "device": machine.device, "current_device": lambda: machine.current}
    cuda |= {"memory_allocated": machine.allocated, "max_memory_allocated": machine.allocated}
    cuda |= {"Event": Clock, "current_stream": Clock}
    with monkeypatch.context() as patch:
        for name, stand_in in cuda.items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(torch, "Generator", PlacedGenerator)
        patch.setattr(torch, "from_dlpack", machine.from_dlpack)
        patch.setattr(torch, "empty_strided", machine.empty_strided)
        patch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
        with machine:
            yield machine
