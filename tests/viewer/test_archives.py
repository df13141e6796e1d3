import tracedmodule as tm
from tests.compat.torch.script.mutation import FOLDER
from tests.viewer.browser import titles


def test_an_archive_shows_its_tree_and_methods_before_any_call(show):
    page = show(tm.load(FOLDER / "module.pt"))
    assert "scale" in titles(page)
    assert "forward(x)" in page.locator("#panel").inner_text()
