"""Putting the page together from its assets and a model's description."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from importlib import resources
from string import Template

from tracedmodule.graph.module_base import all_modules, graphs_of
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.viewer.description import describe

_SCRIPTS = ("dom", "places", "values", "search", "layout", "camera", "canvas", "panel", "outline", "keys", "main")
_NOTEBOOK_LIMIT = 30_000  # Exprs, or about 6 MB: a notebook keeps each output in its own file


def _asset(name: str) -> str:
    return (resources.files("tracedmodule.viewer") / "assets" / name).read_text("utf-8")


def _permission(code: str) -> str:
    """What lets exactly this script or style past the page's content security policy."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"


def page_html(module: TracedModule, file_name: str = "") -> str:
    """The whole page. It loads nothing, and runs no script but its own, whatever the model's names hold."""
    description = describe(module, file_name)
    title = " · ".join(filter(None, [description["file"], description["name"]]))
    dagre = f"/* dagre and graphlib:\n{_asset('vendor/LICENSE')}*/\n{_asset('vendor/dagre.min.js')}"
    script = "\n".join([dagre, *(_asset(f"{name}.js") for name in _SCRIPTS)])
    style = _asset("viewer.css")
    return Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; script-src {_permission(script)}; style-src {_permission(style)}",
        title=html.escape(title),
        style=style,
        data=json.dumps(description, separators=(",", ":")).replace("<", r"\u003c"),  # so no text can end the element
        script=script,
    )


def notebook_html(module: TracedModule) -> str:
    """The page in a frame that has no access to the notebook around it."""
    if sum(len(graph.body) for part in all_modules(module) for graph in graphs_of(part)) > _NOTEBOOK_LIMIT:
        return "<p>This graph is too large for a notebook. Save the model, and use <code>tracedmodule view</code>.</p>"
    page = page_html(module)
    style = "width: 100%; height: 600px; box-sizing: border-box; border: 1px solid #8884; border-radius: 8px"
    return f'<iframe title="Model graph" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
