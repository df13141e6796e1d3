"""What must hold at 700 px and on a wide screen, and in a notebook's frame."""

import functools

import pytest

import tracedmodule as tm
from tests.models import X
from tests.stateful import stream
from tests.viewer.browser import box, is_seen, links, search, title_of, titles
from tests.viewer.models import Masked, Quantised, Staged, Wide, looping, lopsided


@functools.cache
def traced(model):
    return tm.trace_module(model() if isinstance(model, type) else model, X)


def top_of(element):
    return element.bounding_box()["y"]


def test_the_first_view_has_the_input_and_the_tree_can_come_back(view):
    frame = view(traced(lopsided))
    assert is_seen(box(frame, "x"))
    width = frame.locator("#canvas").bounding_box()["width"]
    frame.click("#show-tree")
    frame.click("#show-details")
    assert frame.locator("#canvas").bounding_box()["width"] > width + 200
    frame.page.keyboard.press("/")
    frame.page.keyboard.type("stack")
    assert is_seen(frame.locator(".results .row").first)


def test_keys_open_and_fold_one_module(view):
    frame = view(traced(Masked))
    keyboard = frame.page.keyboard
    frame.click("#fold-all")
    for key, opened in [("n", 0), ("n", 0), ("n", 0), ("Enter", 1), ("n", 1), ("Enter", 0)]:
        keyboard.press(key)
        assert titles(frame).count("tanh") == opened
    frame.locator("#outline .row").nth(1).click()
    for key, opened in [("Enter", 1), ("ArrowDown", 1), ("ArrowRight", 2), ("ArrowLeft", 1)]:
        keyboard.press(key)
        assert titles(frame).count("tanh") == opened
    assert frame.inner_text("#panel h2") == "layers.2"


def test_the_readers_place_is_kept(view):
    frame = view(traced(Wide))
    frame.click("#fold-all")
    before = top_of(title_of(box(frame, "fan")))
    box(frame, "fan").locator("> .toggle").dblclick()  # which opens it once
    assert box(frame, "fan").bounding_box()["width"] > 1300
    assert is_seen(title_of(box(frame, "fan")))
    assert top_of(title_of(box(frame, "fan"))) == pytest.approx(before, abs=4)

    for button in ("#open-all", "#fold-all"):
        frame.click(button)
        assert is_seen(title_of(box(frame, "fan")))

    frame.locator(".twisty").first.click()
    frame.locator("li li:last-child .twisty").click()
    assert is_seen(title_of(box(frame, "layers.7")))
    assert is_seen(box(frame, "tanh"))


def test_open_all_stays_at_the_middle_of_the_screen_when_nothing_is_selected(view):
    frame = view(traced(Staged))
    frame.locator(".twisty").nth(1).click()
    search(frame, "stages.1.12")
    frame.press("#search", "Escape")
    frame.page.keyboard.press("Escape")
    block = frame.locator('.box.open:has(> .face:has-text("stages.1")) .box:has(> .face .title:text-is("12"))')
    before = top_of(title_of(block))
    frame.click("#open-all")
    assert top_of(title_of(block)) == pytest.approx(before, abs=4)


def test_a_value_is_followed_across_module_borders(view):
    frame = view(traced(Masked))
    frame.click("#open-all")
    search(frame, "where layers.1")
    mask, tanh = links(frame, "Arguments made by").all_inner_texts()
    assert tanh.startswith("tanhlayers.1")
    links(frame, "Arguments made by").locator("button").first.click()
    assert mask.startswith(frame.inner_text("#panel h2"))
    assert is_seen(frame.locator(".box.selected"))
    users = links(frame, "Outputs used by")
    assert [text.split()[0] for text in users.all_inner_texts()] == [f"wherelayers.{n}" for n in range(3)]
    # One wire to the border of the mask's group, and then one outside and one inside each layer.
    assert frame.locator(".wire.selected:not(.incoming)").count() == 7
    assert box(frame, "layers.2").locator(".wire.selected").count() == 1

    box(frame, "layers.2").locator(".port").nth(1).dispatch_event("click")
    assert frame.inner_text("#panel h2") == "mask"
    assert links(frame, "Made by").all_inner_texts() == [mask]
    assert (links(frame, "Used by").count(), frame.locator(".wire.selected").count()) == (3, 7)


def test_search_reaches_every_call_and_guard_and_covers_nothing(view):
    frame = view(traced(Staged))
    search(frame, "add stages.1", 2)
    assert frame.inner_text("#count") == "2 of 20"
    assert is_seen(frame.locator(".box.selected")) and is_seen(frame.locator(".row.selected"))
    clipped_at = frame.locator(".row.selected .muted").evaluate(
        """(row) => {
            const [outer, inner] = [row, row.firstChild].map((element) => element.getBoundingClientRect());
            return [inner.left < outer.left - 1, inner.right > outer.right + 1];
        }"""
    )
    assert clipped_at == [True, False]  # the start of the path is cut, and its end is not

    search(frame, "block", 0)
    assert frame.inner_text("#count") == "80 found"
    frame.fill("#search", "models.py")
    count = int(frame.inner_text("#count").split()[0])
    assert count > 400
    frame.click(".more")
    frame.locator(".results .row").nth(4).click()
    assert frame.inner_text("#count") == f"105 of {count}"

    search(frame, "tanh", 0)
    frame.press("#search", "Shift+Enter")
    assert frame.inner_text("#count") == "80 of 80"
    assert "stages.2 (call 2).19" in frame.inner_text(".row.selected")
    assert is_seen(frame.locator(".box.selected"))

    search(frame, "bounded stages.0", 3)
    assert (frame.inner_text("#count"), frame.inner_text("#panel h2")) == ("3 of 20", "2")
    assert is_seen(frame.locator(".guard.selected"))

    frame.press("#search", "Escape")
    frame.page.keyboard.press("Escape")  # the model's panel has the guards of all its modules
    assert frame.inner_text(".guard").startswith("the values are bounded\nin a_backbone")
    assert frame.inner_text(".guard").endswith("stages.0.0 and 59 more")


def test_two_fingers_zoom(view):
    frame = view(traced(Masked))
    before = box(frame, "x").bounding_box()["width"]
    canvas = frame.locator("#canvas").bounding_box()
    x, y = canvas["x"] + canvas["width"] / 2, canvas["y"] + 200
    session = frame.page.context.new_cdp_session(frame.page)
    for kind, spread in [("touchStart", 40), ("touchMove", 60), ("touchMove", 80), ("touchEnd", None)]:
        fingers = [{"x": x + side * spread, "y": y, "id": side + 1} for side in (-1, 1)] if spread else []
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    session.detach()
    frame.evaluate("new Promise(requestAnimationFrame)")
    assert box(frame, "x").bounding_box()["width"] == pytest.approx(2 * before, rel=0.03)


def test_loops_state_and_quantised_weights_are_shown(view):
    frame = view(traced(looping))
    title_of(box(frame, "while_loop")).click()
    assert "Runs step while test holds" in frame.inner_text("#panel")
    assert box(frame, "step").locator("> .way-back").count() == 1
    assert links(frame, "Outputs used by").locator("button").all_inner_texts() == ["output.0", "output.1"]

    frame = view(stream())
    assert "history is None" in frame.inner_text("#method option")
    assert frame.locator(".box.state.input .title").all_text_contents() == ["state smooth.level", "state clock.count"]
    search(frame, "state smooth.level", 2)
    assert frame.text_content("#panel .kind") == "State after the call"
    assert links(frame, "Made by").inner_text().startswith("addsmooth")

    frame = view(traced(Quantised))
    assert "Packed · int8" in box(frame, "packed").text_content()
    title_of(box(frame, "packed")).click()
    assert "int8[6, 6]\nquantised to int8, with scales float32[6]" in frame.inner_text("#panel")
