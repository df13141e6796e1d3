"""The page in headless Chromium, used with the mouse and the keyboard."""

import itertools

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import X, chain, traced_net
from tests.viewer.browser import box, links, playwright, titles
from tests.viewer.models import HOSTILE, Masked, branching, hostile
from tracedmodule.graph.printer import printable
from tracedmodule.viewer import page_html


def test_a_module_opens_and_folds_in_place(show):
    page = show(traced_net())
    page.click("#fold-all")
    folded, before = titles(page), box(page, "blocks.1").locator("> .face").bounding_box()
    assert "tanh" not in folded
    box(page, "blocks.1").locator("> .toggle").click()
    after = box(page, "blocks.1").locator("> .face").bounding_box()
    assert titles(box(page, "blocks.1")) == ["blocks.1", "project", "tanh", "multiply", "divide", "add"]
    assert after["y"] == pytest.approx(before["y"], abs=2)
    box(page, "blocks.1").locator("> .face .title").dblclick()
    assert titles(page) == folded
    page.locator(".twisty").first.click()
    assert titles(page).count("tanh") == 1  # the module's other call stays folded
    page.click("#open-all")
    assert titles(page).count("tanh") == 3


def test_the_panel_describes_what_is_clicked(show):
    page = show(traced_net())
    box(page, "project").click()
    panel = page.inner_text("#panel")
    for fact in ("Linear", "blocks.0.project", "models.py:", "float32[6, 6]", "in_features", "traced as [4, 6]"):
        assert fact in panel
    assert page.locator(".wire.selected").count() == 3  # the argument's crosses the block's border
    page.keyboard.press("Escape")
    assert page.inner_text("#panel h2") == "Net"


def test_inputs_stand_in_the_order_of_the_ports_that_they_feed(show):
    class Inner(tm.nn.Module):
        def forward(self, a, b, c):
            return np.tanh(a) * np.sin(b) + np.cos(c)

    class Outer(tm.nn.Module):
        def __init__(self):
            self.inner = Inner()

        def forward(self, cos_of, tanh_of, sin_of):
            return self.inner(tanh_of, sin_of, cos_of)

    page = show(tm.trace_module(Outer(), X, X + 1, X + 2))
    ops, left = ["tanh", "sin", "cos"], lambda title: box(page, title).bounding_box()["x"]
    assert sorted(ops, key=left) == sorted(ops, key=lambda op: left(f"{op}_of"))


def test_the_panel_lists_guards(show):
    page = show(tm.trace_module(lambda x: x + 1 if x.shape[0] > 2 else x, X))
    claim, origin = page.inner_text(".guard").split("\n")
    assert "x.shape[0] > 2" in claim
    assert "test_in_browser.py:" in origin


def test_search_opens_the_way_to_each_result(show):
    page = show(tm.trace_module(Masked(), X))
    page.click("#fold-all")
    page.keyboard.press("/")
    page.keyboard.type("TANH")
    assert page.inner_text("#count") == "3 found"
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    assert "layers.1" in page.inner_text("#panel")
    playwright.expect(page.locator(".box.selected")).to_be_in_viewport()
    page.fill("#search", "[(no such thing")
    assert page.inner_text("#count") == "Nothing found"


def test_dragging_and_scrolling_pan_and_the_controls_zoom(show):
    page = show(traced_net())
    start = box(page, "x").bounding_box()
    page.mouse.move(start["x"] + 5, start["y"] + 10)
    page.mouse.down()
    page.mouse.move(start["x"] + 65, start["y"] + 50, steps=2)
    page.mouse.up()
    assert box(page, "x").bounding_box()["x"] == pytest.approx(start["x"] + 60, abs=1)
    assert page.inner_text("#panel h2") == "Net"  # a drag is no click
    page.dispatch_event("#canvas", "wheel", {"deltaY": 40})
    assert box(page, "x").bounding_box()["y"] == pytest.approx(start["y"], abs=1)
    page.click("#zoom-in")
    assert box(page, "x").bounding_box()["width"] == pytest.approx(start["width"] * 1.25, abs=1)
    page.click("#fit")
    for title in ("x", "logits"):
        playwright.expect(box(page, title)).to_be_in_viewport(ratio=1)


def test_the_theme_changes(show):
    page = show(traced_net())
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.click("#theme")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_each_trace_can_be_chosen(show):
    def model(x):
        return np.sin(x) if x.ndim == 2 else np.cos(x)

    traced = tm.trace_module(model, X)
    tm.add_trace(traced, model, X[0])
    page = show(traced)
    page.select_option("#method", index=1)
    assert titles(page) == ["x", "cos", "output"]


def test_names_stay_text(show):
    page = show(hostile())
    assert printable(HOSTILE) in page.inner_text("#panel")
    page.fill("#search", "onerror")
    for number in range(page.locator(".results .row").count()):
        page.locator(".results .row").nth(number).click()
        assert "<img src=x onerror=" in page.inner_text("#panel")
    assert number >= 2
    assert page.evaluate("[window.broken, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_the_view_works_in_a_notebook_and_cannot_reach_it(show):
    frame = show(f"<div style='width: 900px'>{traced_net()._repr_html_()}</div>").frames[1]
    box(frame, "project").click()
    assert frame.inner_text("#panel h2") == "project"
    assert frame.evaluate("() => { try { return parent.document.title } catch (error) { return error.name } }") == (
        "SecurityError"
    )


def test_a_frame_that_gets_its_size_late_shows_the_graph(show):
    page = show(f"<div style='width: 2px'>{traced_net()._repr_html_()}</div>")
    page.evaluate("document.querySelector('div').style.width = '900px'")
    box(page.frames[1], "project").click()
    assert page.frames[1].inner_text("#panel h2") == "project"


def tangle(seed):
    """A random graph, with long edges, dead ends and outputs that are inputs."""

    def model(a, b):
        values = [a, b]
        for first, second in np.random.default_rng(seed).random((40, 2)):
            values.append(values[int(first * len(values))] + values[int(second**0.2 * len(values))])
        return a, *values[-8:]

    return tm.trace_module(model, X, X + 1)


CROSSED = """() => {
    const bodies = [...document.querySelectorAll(":not(.open) > .face .body")].map((b) => b.getBoundingClientRect());
    const within = ({ x, y }, r) => r.left + 1 < x && x < r.right - 1 && r.top + 1 < y && y < r.bottom - 1;
    return [...document.querySelectorAll(".wire")].filter((wire) =>
        Array.from({ length: 40 }, (_, step) => wire.getPointAtLength(wire.getTotalLength() * step / 40))
            .map((point) => point.matrixTransform(wire.getScreenCTM()))
            .some((point) => bodies.some((body) => within(point, body)))).length;
}"""


@pytest.mark.parametrize(
    "build",
    [traced_net, branching, lambda: tm.trace_module(Masked(), X), lambda: tangle(0), lambda: tangle(1)],
    ids=["net", "branching", "masked", "tangle 0", "tangle 1"],
)
def test_no_box_covers_another_or_is_crossed_by_a_wire(show, build):
    page = show(build())
    page.click("#open-all")
    rectangles = page.locator(".box:not(.open) > .face .body").evaluate_all(
        "(bodies) => bodies.map((body) => body.getBoundingClientRect().toJSON())"
    )
    for a, b in itertools.combinations(rectangles, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
    assert page.locator(".wire").count() >= len(rectangles) - 1
    assert page.evaluate(CROSSED) == 0


def test_a_long_graph_is_shown_a_page_at_a_time(show):
    page = show(tm.trace_module(lambda x: np.tanh(chain(1000)(x)), X))
    assert titles(page)[-1] == "↓ 703 later steps"
    page.locator(".pager .face").dispatch_event("click")
    assert (titles(page)[0], len(titles(page))) == ("↑ 300 earlier steps", 302)
    page.fill("#search", "tanh")
    page.keyboard.press("Enter")
    assert titles(page)[-2:] == ["tanh", "output"]


def test_a_module_without_a_graph_says_so(show):
    assert "no graph" in show(tm.TracedModule("Unused")).inner_text("#notice")


def test_the_title_has_the_files_name(show):
    page = show(page_html(traced_net(), "<b>net.tm"))
    assert page.title() == page.inner_text("h1") == "<b>net.tm · Net"


def test_a_click_on_a_wire_selects_its_value(show):
    page = show(tm.trace_module(lambda x: np.exp(np.tanh(x)), X))
    above, below = box(page, "tanh").bounding_box(), box(page, "exp").bounding_box()
    page.mouse.click(above["x"] + above["width"] / 2, (above["y"] + above["height"] + below["y"]) / 2)
    assert page.inner_text("#panel h2") == "tanh_out"
    assert [links(page, side).locator("button").inner_text() for side in ("Made by", "Used by")] == ["tanh", "exp"]


def test_a_notebook_scrolls_past_the_frame_until_that_is_clicked(show):
    page = show(f"<div style='height: 3000px'>{traced_net()._repr_html_()}</div>")
    frame, wheel = page.frames[1], "(canvas) => canvas.dispatchEvent(new WheelEvent('wheel', { cancelable: true }))"
    assert frame.locator("#canvas").evaluate(wheel)
    box(frame, "x").click()
    assert not frame.locator("#canvas").evaluate(wheel)


def test_a_carried_value_comes_from_before_the_loop_and_from_the_pass_before(show):
    def model(x):
        return tm.while_loop(lambda y, kept: y.max() < 50, lambda y, kept: (np.exp(y) + kept, kept), (np.sin(x), x))

    page = show(tm.trace_module(model, X))
    for title, makers in [("exp", ["sin", "add"]), ("max", ["sin", "add"]), ("add", ["exp", "x"])]:
        box(page, title).click()
        assert links(page, "Arguments made by").locator("button").all_inner_texts() == makers
    assert sorted(links(page, "Outputs used by").locator("button").all_inner_texts()) == ["exp", "max", "output.0"]


def test_a_value_is_followed_past_the_end_of_a_page(show):
    page = show(tm.trace_module(lambda x: np.maximum(chain(400)(x), x), X))
    box(page, "x").click()
    links(page, "Used by").locator("button").last.click()
    assert page.inner_text("#panel h2") == "maximum"
    assert page.locator(".wire.incoming").count() == 2
