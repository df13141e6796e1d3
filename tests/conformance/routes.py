"""The ways from a torch module to a loaded file: our tracer, or one of torch's own archives."""

import io

import torch

import tracedmodule as tm


class NotWritten(Exception):
    """torch itself cannot write the archive."""


def traced(module, inputs, *, dynamic=False):
    # Replay is off, or it would turn a wrong adapter into a refusal.
    model = tm.trace(module, inputs, {}, dynamic_shapes=None if dynamic else {}, check=False)
    return tm.loads(tm.dumps(model))


def torchscript(module, inputs):
    if not all(torch.is_tensor(leaf) for results in module(*map(torch.clone, inputs)) for leaf in results):
        raise NotWritten("torch.jit.trace would give tensors for these numbers")
    return _through(lambda file: torch.jit.save(torch.jit.trace(module, inputs, check_trace=False), file))


def pt2(module, inputs):
    return _through(lambda file: torch.export.save(torch.export.export(module, inputs, strict=False), file))


def _through(write):
    file = io.BytesIO()
    try:
        write(file)
    except Exception as error:
        raise NotWritten(str(error)) from error
    return tm.loads(file.getvalue())


ROUTES = {"trace": traced, "torchscript": torchscript, "pt2": pt2}
