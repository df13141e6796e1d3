"""Reading the page. Each function takes a page or a frame."""

import pytest

playwright = pytest.importorskip("playwright.sync_api")

_IS_SEEN = """(element) => {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    const area = element.closest("main, #outline, aside");
    const corners = [[left + 2, top + 2], [right - 2, bottom - 2]];
    return corners.every(([x, y]) => area.contains(document.elementFromPoint(x, y)));
}"""


def titles(page):
    return page.locator(".title").all_text_contents()


def box(page, title):
    """The first box with this title."""
    return page.locator(f'.box:has(> .face .title:text-is("{title}"))').first


def title_of(found):
    return found.locator("> .face .title")


def is_seen(element):
    """Whether all of it is on the screen, with no other part of the page over it."""
    return element.evaluate(_IS_SEEN)


def links(page, heading):
    """The entries of one of the panel's sections of links."""
    return page.locator(f'#panel section:has(h3:text-is("{heading}")) .end')


def search(page, query, results=1):
    """Type a query, and go to the result with this number."""
    page.fill("#search", query)
    for _ in range(results):
        page.press("#search", "Enter")
