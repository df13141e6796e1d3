"""Functions that give an edited model, or look into one, and leave their argument untouched."""

from tracedmodule.editing.extraction.extract import extract
from tracedmodule.editing.interventions.api import edit, intervene
from tracedmodule.editing.model_diff import diff
from tracedmodule.editing.passes.optimize import optimize
from tracedmodule.editing.quantization.quantize import quantize

__all__ = ["diff", "edit", "extract", "intervene", "optimize", "quantize"]
