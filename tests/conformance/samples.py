"""torch's own operator samples, read from the installed package, and modules that call several at once."""

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

DTYPES = (torch.float32, torch.int64)
OPERATORS = {
    op.full_name: op
    for op in database.op_db
    if set(DTYPES) & set(op.supported_dtypes("cpu")) and not op.name.startswith("jiterator")  # these need a GPU
}

# The values of the arguments do not decide the results of these, which are whatever other memory holds.
UNDEFINED_OPERATORS = {
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"),
    "as_strided.partial_views",
}

# Operators that might be random come in a wrapper that seeds them, which would hide whether they are.
database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


class _Watcher(TorchDispatchMode):
    """Notes the ATen ops that a call runs."""

    def __init__(self):
        super().__init__()
        self.ops = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.ops.add(op)
        return op(*args, **(kwargs or {}))


def _is_sparse(value):
    return isinstance(value, torch.Tensor) and value.layout != torch.strided


def _copy(tensor):
    """The tensor's values alone: some samples are views that share memory, or that sit in a larger block."""
    return tensor if _is_sparse(tensor) else tensor.detach().resolve_conj().clone(memory_format=torch.contiguous_format)


class Sample:
    """One call of an operator. Its tensors are the inputs, and its other arguments are constants."""

    def __init__(self, operator, sample):
        self.operator = operator
        arguments = (sample.input, *sample.args), sample.kwargs
        self._leaves, self._spec = tree_flatten(arguments, is_leaf=lambda value: isinstance(value, torch.Size))
        self.tensors = [_copy(leaf) for leaf in self._leaves if isinstance(leaf, torch.Tensor)]
        self.may_vary = sample.kwargs.get("sorter") is None  # which must sort the very values that it comes with
        self._writes = False
        before, copies = torch.get_rng_state(), list(map(_copy, self.tensors))
        with _Watcher() as watcher:
            self.expected = self(iter(copies))
        has_norm = "batch_norm" in f"{operator.name} {watcher.ops}" or "instance_norm" in operator.name
        if has_norm or any(copy._version for copy in copies):  # a norm writes its statistics on the quiet
            self._writes = True
            self.expected = self(iter(self.tensors))
        self.aten_ops = frozenset(watcher.ops)
        self.is_random = not torch.equal(before, torch.get_rng_state())
        self.is_sparse = any(map(_is_sparse, [*self.tensors, *self.expected]))

    def __call__(self, tensors):
        """The flat results, on as many of these tensors as it takes.

        A model may not write to its inputs, so an operator that does gets copies, and those are results too.
        """
        given = [next(tensors) for _ in self.tensors]
        copies = [tensor.clone() for tensor in given] if self._writes else []
        tensors = iter(copies or given)
        args, kwargs = tree_unflatten(
            [next(tensors) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves], self._spec
        )
        return (*tree_leaves(self.operator(*args, **kwargs)), *copies)


def samples_of(name):
    """Every sample of an operator, in each of `DTYPES` that it takes."""
    operator = OPERATORS[name]
    dtypes = [dtype for dtype in DTYPES if dtype in operator.supported_dtypes("cpu")]
    return [sample for dtype in dtypes for sample in operator.sample_inputs("cpu", dtype)]


class Batch(torch.nn.Module):
    """Calls several samples, since much of a trace's cost is the same for one call as for many."""

    def __init__(self, samples):
        super().__init__()
        self.samples = samples
        self.eval()

    def inputs(self):
        return tuple(_copy(tensor) for sample in self.samples for tensor in sample.tensors)

    def forward(self, *tensors):
        remaining = iter(tensors)
        return tuple(sample(remaining) for sample in self.samples)
