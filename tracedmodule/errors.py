"""The exception family. Each takes one message, so all survive pickling."""

__all__ = [
    "BackendError",
    "CorruptFileError",
    "FormatError",
    "GraphError",
    "GuardError",
    "MissingDefinitionError",
    "TraceError",
    "TracedModuleError",
    "VersionError",
]


class TracedModuleError(Exception):
    """The base of the errors about a model, its inputs or its file.

    A wrong argument to one of our functions is a plain `TypeError` or `ValueError`, and the operating system's errors
    pass through as they are.
    """


class TraceError(TracedModuleError):
    """The model does something that a graph cannot repeat faithfully."""


class GuardError(TracedModuleError):
    """An input breaks an assumption that the trace made."""


class GraphError(TracedModuleError):
    """An edit would break the graph, or a graph is not well formed."""


class BackendError(TracedModuleError):
    """A backend is unknown, registered twice, not installed, or lacks kernels."""


class MissingDefinitionError(TracedModuleError):
    """The model needs a user's function, module or type that is not registered."""


class FormatError(TracedModuleError):
    """The bytes are not a model that this release can read, or the model cannot be written."""


class CorruptFileError(FormatError):
    """The file is one of ours, but is damaged or cut short."""


class VersionError(FormatError):
    """The file uses a format, feature or version that this release does not know."""


class OpError(GraphError, ValueError):
    """An op was given arguments that its schema or its dtype and shape rule rejects."""


class InputValueError(GuardError, ValueError):
    """A kernel's `ValueError` during a run: the inputs have sizes or values that the model cannot take."""


class InputIndexError(GuardError, IndexError):
    """A kernel's `IndexError` during a run: an index is out of range."""


class PreprocessingError(GuardError, ValueError):
    """A text, image or sound cannot become the model's inputs, or the model has no steps for it."""


class StateNestingError(GraphError, TraceError):
    """A module that keeps state was called inside another model's trace, or inside an edit."""
