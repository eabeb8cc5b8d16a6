"""A CUDA graph's rules, on a CPU: operations are recorded once, and replayed on the same memory without any Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from adapters.errors import AdaptersError

FORBIDDEN = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.nondeterministic_seeded}


class Tape(TorchDispatchMode):
    """Stands in for `Capturer`."""

    def __init__(self, device):
        super().__init__()
        self.operations, self.replays = [], 0
        self._overwritten = []

    def warm_up(self, work):
        return work()

    def capture(self, work):
        with self:
            output = work()
        for tensor, values in reversed(self._overwritten):  # on a GPU, recording runs nothing
            tensor.data.copy_(values)
        return output, self.replay

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operation, arguments, named, outputs in self.operations:
            for old, new in zip(tree_leaves(outputs), tree_leaves(operation(*arguments, **named)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)

    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        named = named or {}
        is_attention = "attention" in str(operation)  # it is tagged as random for its dropout, which is off
        if (FORBIDDEN & {*operation.tags} and not is_attention) or operation is torch.ops.aten.lift_fresh.default:
            raise AdaptersError(f"{operation} needs the host.")
        given = dict(zip((argument.name for argument in operation._schema.arguments), arguments, strict=False)) | named
        for argument in operation._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                self._overwritten.append((given[argument.name], given[argument.name].clone()))
        outputs = operation(*arguments, **named)
        self.operations.append((operation, arguments, named, outputs))
        return outputs
