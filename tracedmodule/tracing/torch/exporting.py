"""Keeping torch's export machinery from printing, from raising its own errors, and from leaking memory."""

from __future__ import annotations

import io
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from contextvars import ContextVar

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv

from tracedmodule.errors import TraceError
from tracedmodule.tracing.torch.lines import line_of_error, refusal

_EXPORTING = threading.RLock()  # export keeps its state in globals
_environments: ContextVar[list[ShapeEnv]] = ContextVar("environments")


@contextmanager
def exporting() -> Iterator[None]:
    """A context for torch's export machinery, in which it prints nothing and fails only with `TraceError`."""
    with _EXPORTING, warnings.catch_warnings(), redirect_stderr(io.StringIO()), torch.no_grad():
        warnings.simplefilter("ignore")
        disabled = logging.root.manager.disable
        logging.disable(logging.CRITICAL)
        try:
            yield
        except TraceError:
            raise
        except Exception as error:
            raise refusal(_explanation(error), line_of_error(error)) from error
        finally:
            logging.disable(disabled)


@contextmanager
def released() -> Iterator[None]:
    """Free the ShapeEnvs of the captures made in this block, after which their graphs are of no more use.

    Torch memoises their methods on the class, and they are in cycles that run through C++, which Python cannot collect.
    """
    environments: list[ShapeEnv] = []
    token = _environments.set(environments)
    try:
        yield
    finally:
        _environments.reset(token)
        for method in vars(ShapeEnv).values():
            if hasattr(method, "cache_clear"):
                method.cache_clear()
        for environment in environments:
            environment.tracked_fakes.clear()
            environment.fake_tensor_cache.clear()


def release_later(environment: ShapeEnv) -> None:
    _environments.get().append(environment)


def _explanation(error: Exception) -> str:
    if isinstance(error, GuardOnDataDependentSymNode):
        return (
            "the model's Python code depends on the values in a tensor, so one graph cannot stand for all "
            "inputs. Use torch.where or torch.cond for a branch, or state what always holds with torch._check"
        )
    summary = next(iter(str(error).strip().splitlines()), "")
    return f"torch.export cannot capture the model: {type(error).__name__}: {summary}"
