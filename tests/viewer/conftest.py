import os
import shutil

import pytest

from tracedmodule.viewer import notebook_html, page_html

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


@pytest.fixture(scope="package")
def tab():
    playwright = pytest.importorskip("playwright.sync_api")
    if CHROMIUM is None:
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        as_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox refuses to start as root
        flags = ["--disable-gpu", "--disable-quic"]
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=flags, chromium_sandbox=not as_root)
        tab = browser.new_page(has_touch=True)
        tab.set_default_timeout(120_000)
        yield tab
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a model or a text as a file. The page must log no error, and ask for nothing else."""
    file, faults = tmp_path / "page.html", []
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: request.url == file.as_uri() or faults.append(request.url),
    }

    def open_page(model, width=1300, height=900):
        file.write_text(model if isinstance(model, str) else page_html(model), "utf-8")
        tab.set_viewport_size({"width": width, "height": height})
        tab.goto(file.as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


@pytest.fixture(params=["700 px", "1300 px", "700 px notebook"])
def view(request, show):
    """Opens a model on each kind of screen, and gives the frame that has the viewer."""
    width, in_notebook = int(request.param.split()[0]), request.param.endswith("notebook")

    def open_frame(model):
        notebook = "<!doctype html><body style='margin: 0; height: 3000px'>"
        page = show(notebook + notebook_html(model) if in_notebook else model, width, 700)
        frame = page.frames[-1]
        frame.wait_for_selector("#panel h2")
        return frame

    return open_frame
