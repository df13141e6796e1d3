"""A traced module as one HTML page, which works offline and holds no weights."""

from tracedmodule.viewer.page import notebook_html, page_html

__all__ = ["notebook_html", "page_html"]
