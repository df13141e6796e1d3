import json
from html.parser import HTMLParser

from tests.models import traced_net
from tests.viewer.models import hostile
from tracedmodule.viewer import notebook_html, page, page_html
from tracedmodule.viewer.description import describe


class Elements(HTMLParser):
    """A page's tags, with their attributes and the text that follows each."""

    def __init__(self, text):
        super().__init__()
        self.found = []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.found.append([tag, dict(attrs), ""])

    def handle_data(self, data):
        if self.found:
            self.found[-1][2] += data


def test_no_name_adds_markup():
    model = hostile()
    elements = Elements(page_html(model)).found
    assert [element[:2] for element in elements] == [element[:2] for element in Elements(page_html(traced_net())).found]
    assert [json.loads(text) for _, attrs, text in elements if attrs.get("id") == "model"] == [describe(model)]


def test_the_page_refers_to_nothing_outside_it():
    elements = Elements(page_html(traced_net())).found
    assert not any({"src", "href"} & set(attrs) for _, attrs, _ in elements)
    assert any(attrs.get("content", "").startswith("default-src 'none';") for _, attrs, _ in elements)


def test_a_notebook_gets_the_page_in_a_sandbox():
    model = hostile()
    ((tag, attrs, _),) = Elements(model._repr_html_()).found
    assert (tag, attrs["sandbox"], attrs["srcdoc"]) == ("iframe", "allow-scripts", page_html(model))


def test_a_notebook_is_spared_a_huge_page(monkeypatch):
    monkeypatch.setattr(page, "_NOTEBOOK_LIMIT", 10)
    assert "tracedmodule view" in notebook_html(traced_net())
