"""Other inputs for a sample: tensors of other sizes, with other values from the same range."""

import torch


def variations(tensors):
    """Lists of tensors, each with whether a trace must answer it. For the others, a guard may refuse.

    Sizes that are equal in the sample stay equal, since the operator may need them to be. Others become equal only
    where a guard may refuse.
    """
    generator = torch.Generator().manual_seed(0)
    sizes = sorted({size for tensor in tensors for size in tensor.shape})
    ordinary = [size for size in sizes if size > 1]
    changes = [({}, True)]
    if ordinary:
        first = next(size for tensor in tensors for size in tensor.shape if size > 1)
        changes += [({size: size + 3 for size in ordinary}, True), ({first: 2 * sizes[-1] + 1}, True)]
        changes += [({size: max(size - 1, 2) for size in ordinary}, not {2, 3} <= set(sizes))]
        changes += [({first: 1}, False), ({first: 0}, False)]
        changes += [({ordinary[-1]: 1}, False)] if ordinary[-1] != first else []
    changes += [({size: 3}, False) for size in (0, 1) if size in sizes]
    return [([_like(tensor, change, generator) for tensor in tensors], is_due) for change, is_due in changes]


def _like(tensor, change, generator):
    """Values drawn from the tensor's own, so that indices stay in range, and so do a function's arguments."""
    shape = [change.get(size, size) for size in tensor.shape]
    pool = tensor.flatten() if tensor.numel() else torch.ones(1, dtype=tensor.dtype)
    new = pool[torch.randint(len(pool), shape, generator=generator)]
    if tensor.is_floating_point() and not torch.equal(pool, pool.round()):
        new = new * (1 - 0.2 * torch.rand(shape, generator=generator, dtype=tensor.dtype))
    is_sorted = tensor.dim() and not tensor.is_complex() and bool((tensor[..., :-1] <= tensor[..., 1:]).all())
    return new.sort().values if is_sorted else new
