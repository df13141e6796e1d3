"""Which values of a program may share memory, and whether the run may write to that memory."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tracedmodule.backends.passes.liveness import last_uses
from tracedmodule.backends.program import Program, Var


class Memory:
    """What a set of values may share. Sets are merged as in union-find."""

    __slots__ = ("borrowed", "foreign", "merged_into", "needed_until", "written")

    def __init__(self, needed_until: int) -> None:
        self.needed_until = needed_until  # the last step that reads any of the values found so far
        self.borrowed = False  # it may be an input's, which the program's caller still needs
        self.foreign = False  # it may be a weight's, or a user's code may hold it
        self.written = False  # a step writes over it
        self.merged_into: Memory | None = None

    @property
    def is_owned(self) -> bool:
        return not (self.borrowed or self.foreign)


class Aliasing:
    """The memory of each variable. A pass goes through the steps in order, and says what each one shares.

    Until then a variable has memory of its own. `owned` numbers the inputs that the caller gives away.
    """

    def __init__(self, program: Program, owned: Collection[int] = ()) -> None:
        self._last_use = last_uses(program)
        self._memory: dict[int, Memory] = {}
        for number, var in enumerate(program.inputs):
            self.of(var).borrowed = number not in owned
        for var in program.constants:
            self.of(var).foreign = True

    def of(self, var: Var) -> Memory:
        memory = self._memory.get(id(var)) or Memory(self._last_use.get(id(var), -1))
        while memory.merged_into:
            memory = memory.merged_into
        self._memory[id(var)] = memory
        return memory

    def share(self, first: Var, *others: Var) -> None:
        """Note that these variables may be views of one another."""
        kept = self.of(first)
        for other in map(self.of, others):
            if other is not kept:
                other.merged_into = kept
                kept.needed_until = max(kept.needed_until, other.needed_until)
                kept.borrowed |= other.borrowed
                kept.foreign |= other.foreign
                kept.written |= other.written

    def escape(self, variables: Iterable[Var]) -> None:
        """Note that code which promises nothing has seen these variables."""
        for var in variables:
            self.of(var).foreign = True

    def is_spare(self, var: Var, index: int) -> bool:
        """Whether the step at `index` is the last to need this variable's memory, and so may write over it."""
        memory = self.of(var)
        return memory.is_owned and memory.needed_until <= index

    def adopt(self, inner: Aliasing, pairs: Iterable[tuple[Var, object]]) -> None:
        """Take over what a subgraph does. Each pair is one of its variables, and the one of ours that it stands for."""
        first: dict[Memory, Var] = {}
        for theirs, ours in pairs:
            if not isinstance(ours, Var):  # a plain number
                continue
            memory = inner.of(theirs)
            self.share(first.setdefault(memory, ours), ours)
            self.of(ours).foreign |= memory.foreign
            self.of(ours).written |= memory.written

    def fresh(self, variables: Iterable[Var]) -> list[bool]:
        """For each variable, whether its memory is the run's own, and no earlier one's in this list."""
        seen: set[Memory] = set()
        found = []
        for memory in map(self.of, variables):
            found.append(memory.is_owned and memory not in seen)
            seen.add(memory)
        return found
