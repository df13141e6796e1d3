"""Functions that give an edited model, or look into one, and leave their argument untouched."""

from tracedmodule.editing.comparison import diff
from tracedmodule.editing.extraction import extract
from tracedmodule.editing.interventions import edit, intervene
from tracedmodule.editing.passes import optimize

__all__ = ["diff", "edit", "extract", "intervene", "optimize"]
