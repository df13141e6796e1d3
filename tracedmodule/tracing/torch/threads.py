"""Refusing a model that hands a traced tensor to another thread, where no mode would see what is read or written."""

from __future__ import annotations

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import Pool
from typing import Any

import torch

from tracedmodule.tracing.patcher import Handler
from tracedmodule.tracing.reachable_state import Name
from tracedmodule.tracing.torch.reach import TorchReach
from tracedmodule.tracing.torch.tracer import TorchTracer

_METHODS = {
    threading.Thread: "start",
    ThreadPoolExecutor: "submit",
    queue.Queue: "put",
    Pool: "apply_async map map_async imap imap_unordered starmap starmap_async",
}


def _hand_over(tracer: TorchTracer, method: Any, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    own = (vars(receiver), type(receiver)) if isinstance(receiver, threading.Thread) else ()
    handed = TorchReach((*own, args, kwargs), torch.nn.Module(), {}).tensors
    if {id(found.value) for found in handed}.intersection(map(id, tracer.traced_survivors())):
        tracer.refuse(
            "the model hands a traced tensor to another thread, out of the trace's sight. "
            "Do that work in the model's own thread, or in a tm.wrap function"
        )
    return method(receiver, *args, **kwargs)


PATCHES: list[tuple[Name, Handler]] = [
    (Name(cls, name), _hand_over) for cls, names in _METHODS.items() for name in names.split()
]
