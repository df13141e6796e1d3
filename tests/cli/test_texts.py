import io

import pytest

from tracedmodule.cli import texts
from tracedmodule.cli.console import CommandError

TEXT = " Déjà\n\nvu "


@pytest.fixture
def pipe(monkeypatch):
    return lambda data: monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data), encoding="ascii"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_text_is_the_same_however_it_was_saved(pipe, encoding, line_end):
    pipe(f"{TEXT}\n".replace("\n", line_end).encode(encoding))
    assert texts.read("-") == TEXT


@pytest.mark.parametrize("data", [TEXT.encode("cp1252"), TEXT.encode("utf-16"), "plain".encode("utf-16-le")])
def test_another_encoding_is_refused(pipe, data):
    pipe(data)
    with pytest.raises(CommandError, match="as UTF-8"):
        texts.read("-")


def test_an_empty_pipe_is_taken_for_a_failure_before_it(pipe):
    pipe(b"\n")
    with pytest.raises(CommandError, match="no text"):
        texts.read("-")


@pytest.mark.parametrize(("firsts", "seconds", "fault"), [("ab", "c", "needs one --text-pair"), ("-", "-", "only one")])
def test_texts_that_do_not_add_up_are_refused(firsts, seconds, fault):
    with pytest.raises(CommandError, match=fault):
        texts.batch(firsts, seconds)
