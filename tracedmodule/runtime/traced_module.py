"""TracedModule: a module tree whose methods are graphs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, cast

from tracedmodule.backends.registry import get_backend
from tracedmodule.errors import FormatError, GraphError
from tracedmodule.graph import serde
from tracedmodule.graph.captured_members import replace_captured
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Category, Owner, TracedOwner, graphs_of, share_graphs, type_name
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.pickled import Pickled
from tracedmodule.nn.module import Module, roles_of, set_member
from tracedmodule.ops import dispatch
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime import state_store
from tracedmodule.runtime.attachments import GENERATION_KEY
from tracedmodule.runtime.calling import Runtime


class TracedModule(Pickled, Module, TracedOwner):
    """A traced model. It has the original's weights and children under their own names, and is called as it was.

    A member whose name is that of one of our methods is reached by `get_submodule` or `state_dict`.
    Calls are thread-safe, and never write to their inputs or to the weights. If it has state, they take turns.
    """

    __slots__ = ("_name", "_runtime")
    _name: str
    _runtime: Runtime

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        module._name, module._runtime = cls.__name__, Runtime(module)
        return module

    def __init__(self, name: str = "TracedModule") -> None:
        """An empty module with no graph, named after its original's class. Tracing and loading make the real ones."""
        self._name = name

    def _category(self) -> Category:
        return "traced"

    def _type_name(self) -> str:
        return self._name

    def _new_mirror(self, plain: Owner) -> Owner:
        mirror = TracedModule(type_name(plain))
        mirror._roles.update(roles_of(plain))
        return mirror

    def _prepare(self) -> None:
        self._runtime.prepare()

    def _generates(self) -> bool:
        return GENERATION_KEY in self._runtime.attachments.extra

    def _graph_for(self, method: str, args: Sequence[object], kwargs: Mapping[str, object]) -> InternalGraph:
        return self._runtime.graph_for(method, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        source = None if name.startswith("__") else self._runtime.source
        if any(graph.method == name for graph in self._graphs) or (source and name in source.methods()):
            return functools.partial(self._runtime.call, name)
        if source and name in (attributes := source.attributes()):
            return attributes[name]
        raise AttributeError(f"the traced {self._name} has no weight, child or traced method called {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _BOOKKEEPING:
            object.__setattr__(self, name, value)
        elif name in self._runtime.state.first and dispatch.current() is dispatch.EAGER:
            vars(self)[name] = state_store.as_value(name, value)  # no plan holds the state, so this is no edit
        else:
            if self._runtime.source and name == "training" and not value:
                self._runtime.source.leave_training_mode()
            elif self._runtime.source and name != "training":
                self._runtime.source.before_setting(name, value)
            replace_captured(self, name, value)
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        unbuilt = self._runtime.source.methods() if self._runtime.source else ()
        return sorted({*super().__dir__(), *unbuilt, *(graph.method for graph in self._graphs)})

    def eval(self) -> Self:
        """The module itself. Only a TorchScript archive can be in training mode, which this ends."""
        if self._runtime.source:
            self._runtime.source.leave_training_mode()
        return self

    def _name_at(self, key: int | str) -> str:
        name = list(vars(self))[key] if isinstance(key, int) and str(key) not in vars(self) else str(key)
        if name not in vars(self):
            raise KeyError(key)
        return name

    def __getitem__(self, key: int | str | slice) -> Any:
        """A member of what was a Sequential, a list or a dict. A slice gives a list of them."""
        return list(self)[key] if isinstance(key, slice) else vars(self)[self._name_at(key)]

    def __setitem__(self, key: int | str, member: Any) -> None:
        """Replace a member, whatever its name."""
        name = self._name_at(key)
        dispatch.current().write_member(self, name)
        replace_captured(self, name, member)
        set_member(self, name, member)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(vars(self).values()))

    def __len__(self) -> int:
        return len(vars(self))

    def __bool__(self) -> bool:
        return True

    @property
    def graph(self) -> InternalGraph:
        """The graph of `forward`; the first, if the module was called in several ways."""
        for graph in self._runtime.graphs_of("forward") or self._graphs:
            return graph
        require_built(self)
        raise GraphError(f"{self._name} has no graph, because it was never called while the model was traced")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if dispatch.current() is not dispatch.EAGER:  # a tracer would first run the call for real
            self._runtime.require_stateless("forward")
            require_built(self)
        return super().__call__(*args, **kwargs)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the model, as calling it does. Raises `GuardError` for arguments that no trace covers."""
        return self._runtime.call("forward", *args, **kwargs)

    def with_backend(self, backend: str) -> TracedModule:
        """This model, with the same weights, graphs and state, on another backend. Results are NumPy arrays."""
        get_backend(backend)
        view = TracedModule(self._name)
        share_graphs(view, self)
        view._roles, view._runtime.source = self._roles, self._runtime.source
        view._runtime.attachments, view._runtime.backend = self._runtime.attachments, backend
        view._runtime.state, view._runtime.generator = self._runtime.state, self._runtime.generator
        return view

    def flatten(self) -> TracedModule:
        """A new module in which each graph calls only leaves. It shares the weights' arrays, and keeps their paths."""
        from tracedmodule.runtime.flatten import flatten

        return flatten(self)

    @property
    def watch_node_value(self) -> dict[Node, Any]:
        """The value that each watch point had in the latest call."""
        return self._runtime.watch.values

    def set_watch_points(self, nodes: Node | Iterable[Node]) -> None:
        """Make calls keep the values of these Nodes, of any graph below, in `watch_node_value`. This is not saved."""
        self._runtime.set_watch(self._runtime.watch.with_points(self, nodes))

    def clear_watch_points(self) -> None:
        """Undo `set_watch_points`."""
        self.set_watch_points(())

    def set_end_points(self, nodes: Node | Iterable[Node]) -> None:
        """Make calls stop at these Nodes and return the list of their values. This is not saved."""
        self._runtime.set_watch(self._runtime.watch.with_ends(self, nodes))

    def clear_end_points(self) -> None:
        """Undo `set_end_points`."""
        self.set_end_points(())

    def _repr_html_(self) -> str:
        from tracedmodule import viewer

        return viewer.notebook_html(self)

    def _weights_loaded(self, arrays: Mapping[int, Array]) -> None:
        state_store.take_as_first(self, arrays)

    def __getstate__(self) -> serde.ModuleState:
        plain, store = super().__getstate__(), self._runtime.state
        return cast(serde.ModuleState, {**plain, "state": store.encoded(plain["refs"])}) if store.first else plain

    def _restore(self, state: serde.ModuleState) -> None:
        self._name, refs = state["name"], state["refs"]
        for index in state["graphs"]:
            graph = refs[index] if 0 <= index < len(refs) else None
            if not isinstance(graph, InternalGraph):
                raise FormatError("a module lists something that is not a graph among its graphs")
            if hasattr(graph, "owner"):  # the state came straight from another module, which keeps its own
                graph = graph.clone()
            graph.attach(self)
        if "state" in state:
            self._runtime.state.restore(state.get("state"), refs)
        super()._restore(state)


def require_built(module: TracedModule) -> None:
    """Refuse a TorchScript archive that has not been called."""
    if runtime_of(module).source and not graphs_of(module):
        name = type_name(module)
        raise GraphError(f"{name} has no graph yet. TorchScript gets its graphs from calls, so call it first")


def runtime_of(module: Owner) -> Runtime:
    """All of a traced module that is not public. This is a function, since an attribute could hide a user's child."""
    assert isinstance(module, TracedModule)
    return module._runtime


_BOOKKEEPING = frozenset({*Owner.__slots__, *Module.__slots__, *TracedModule.__slots__})


class _Unhidable:
    """A method that a member of the same name does not hide, since Python prefers a descriptor with `__set__`."""

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, module: Any, cls: type | None = None) -> Any:
        return self._method.__get__(module, cls)

    def __set__(self, module: Any, value: Any) -> None:
        vars(module)[self._method.__name__] = value

    def __delete__(self, module: Any) -> None:
        del vars(module)[self._method.__name__]


for _name, _method in inspect.getmembers(TracedModule, inspect.isfunction):
    if not _name.startswith("__") or _name in ("__getstate__", "__setstate__", "__reduce_ex__"):
        setattr(TracedModule, _name, _Unhidable(_method))
