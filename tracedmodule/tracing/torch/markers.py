"""Hooks that mark, in an exported graph, where each call of a module starts and ends and what crosses there."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import attrs
import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from tracedmodule.graph.signature import Signature
from tracedmodule.tracing.reachable_state import Line
from tracedmodule.tracing.torch.liberties import Liberties
from tracedmodule.tracing.torch.lines import current_line
from tracedmodule.tracing.torch.values import Replacer, is_tensor, without_caches

_LIBRARY = torch.library.Library("tracedmodule", "FRAGMENT")
_LIBRARY.define("mark(Tensor[] tensors, int call) -> ()")
_LIBRARY.impl("mark", lambda tensors, call: None, "CompositeExplicitAutograd")
MARK = torch.fx.node.has_side_effect(torch.ops.tracedmodule.mark.default)
torch.library.register_fake(MARK, lambda tensors, call: None, lib=_LIBRARY)


@attrs.define
class SizeUse:
    """What a module's own Python code did with dynamic sizes."""

    reads: bool = False
    assumes_nonempty: bool = False  # it tested one, and export answered as if no size could be 0


@attrs.define(eq=False)
class Call:
    """One call of a module. Among its leaves, a SymInt is itself, and None stands for the next marked tensor."""

    module: torch.nn.Module
    line: Line | None
    signature: Signature
    positional: int
    arguments: list[Any]
    attributes: dict[str, Any]  # the module's, at the time
    result: Any = None
    results: list[Any] = attrs.Factory(list)
    size_use: SizeUse = attrs.Factory(SizeUse)
    untouched: dict[torch.Tensor, int] = attrs.Factory(dict)  # arguments unseen by `touch`, and their places
    shares_memory: bool = False  # a write in place crosses its boundary, round the marks
    merges_arguments: bool = False  # one tensor fills several slots, and the graph reads only the first


def _crosses(value: Any) -> bool:
    """Whether this gets a port of its own. Any other value that changes from run to run gets a hidden one."""
    return is_tensor(value) or (isinstance(value, torch.SymInt) and not has_free_unbacked_symbols(value))


class Markers:
    """Records the calls of the modules below `root`.

    Each tensor that crosses a boundary is replaced by an alias, so that the graph tells it from the same tensor on the
    other side. Without `liberties`, a tensor that is given twice gets one alias, for code that asks `query is key`.
    """

    def __init__(self, root: torch.nn.Module, liberties: Liberties) -> None:
        self.calls: list[Call] = []
        self.root_size_use = SizeUse()
        self._root, self._liberties = root, liberties
        self._open: list[tuple[int, Replacer]] = []
        self._marked: list[bool] = []  # for each call in progress

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for module in self._root.modules():
                enter = functools.partial(self._enter, module)  # export may call the hook with a proxy for the module
                hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True, prepend=True))
                hooks.enter_context(module.register_forward_hook(self._leave))
            yield

    @property
    def size_use(self) -> SizeUse:
        """That of the module whose code is running."""
        return self.calls[self._open[-1][0]].size_use if self._open else self.root_size_use

    def touch(self, function: Any, args: Any, kwargs: Any) -> None:
        """Note a torch call, through which the model may learn its arguments' sizes. A mask gives away none."""
        if function is torch.nn.functional.scaled_dot_product_attention:
            args, kwargs = args[:3], {name: value for name, value in kwargs.items() if name != "attn_mask"}
        for tensor in filter(is_tensor, tree_leaves((args, kwargs))):
            for number, _ in self._open:
                self.calls[number].untouched.pop(tensor, None)

    def _inlined(self, module: torch.nn.Module) -> bool:
        """A module cannot be a callee of itself, or of anything that it holds."""
        callers = [self._root, *(self.calls[number].module for number, _ in self._open)]
        return module in callers or any(inner is callers[-1] for inner in module.modules())

    def _aliaser(self) -> Callable[[torch.Tensor], torch.Tensor]:
        aliases: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

        def alias(tensor: torch.Tensor) -> torch.Tensor:
            if id(tensor) not in aliases or self._liberties.take():
                aliases[id(tensor)] = tensor, torch.ops.aten.alias.default(tensor)
            return aliases[id(tensor)][1]

        return alias

    def _enter(self, module: torch.nn.Module, proxy: Any, args: Any, kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # within a branch of `torch.cond`, which stays flat
            return None
        self._marked.append(False)
        if self._inlined(module):
            return None
        replacer = Replacer(self._aliaser(), in_place=True)
        args, kwargs = replacer((args, dict(kwargs)))
        signature, _ = Signature.of(module.forward, args, kwargs, _crosses, opaque=True)
        given = dict(zip(signature.positional, args, strict=False)) | kwargs
        template, leaves = without_caches({name: given[name] for name in signature.arguments}, _crosses, opaque=True)
        number = len(self.calls)
        signature = attrs.evolve(signature, arguments=template)
        call = Call(module, current_line(), signature, len(args), _mark(leaves, number), dict(vars(module)))
        call.size_use.reads = not all(map(is_tensor, leaves))
        call.merges_arguments = len({id(leaf) for leaf in leaves if is_tensor(leaf)}) < sum(map(is_tensor, leaves))
        call.untouched = {leaf: place for place, leaf in enumerate(leaves) if is_tensor(leaf)}
        self.calls.append(call)
        self._open.append((number, replacer))
        self._marked[-1] = True
        return args, kwargs

    def _leave(self, module: torch.nn.Module, args: Any, result: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or not self._marked.pop():
            return None
        number, replacer = self._open.pop()
        replacer.undo()
        result = Replacer(self._aliaser(), in_place=True)(result)
        self.calls[number].result, leaves = without_caches(result, _crosses, opaque=True)
        self.calls[number].results = _mark(leaves, number)
        return result


def _mark(leaves: list[Any], call: int) -> list[Any]:
    MARK([leaf for leaf in leaves if is_tensor(leaf)], call)
    return [None if is_tensor(leaf) else leaf for leaf in leaves]
