import sys

import pytest

import tracedmodule as tm
from tests.generation.preprocessing.carriers import carrier
from tests.tiny_tokenizers import CHAT_TEMPLATE, definition
from tracedmodule.generation.preprocessing import chat

MESSAGES = [{"role": "user", "content": " <é> & {{ 1 }} ", "name": None}]


def render(template):
    return chat.render(template, [MESSAGES], {"bos_token": "<s>", "eos_token": "</s>"})[0]


@pytest.mark.parametrize(
    "template",
    [
        CHAT_TEMPLATE,
        CHAT_TEMPLATE.replace("\n", "\r\n"),
        "{{ messages | tojson }} {{ messages[0] | tojson(indent=2) }} {{ tools is none }} {{ none }} {{ missing }}",
        "a\n  {%- generation -%} {{ messages[0].content.split('&')[-1] }} {% endgeneration %}\nb",
        "{% set n = namespace(c=0) %}{% for m in messages[::-1] %}{% set n.c = 1 %}{% break %}{% endfor %}{{ n.c }}",
        "{% for key, value in messages[0].items() %}{{ key ~ value | trim | length }}{% endfor %}{{ messages }}",
        "{{ messages[0].get('name', 'nobody').title() }} {{ strftime_now('%%') }} {{ 7 // 2 }} {{ 1 / 2 }}",
    ],
)
def test_a_template_gives_the_text_that_transformers_does(template):
    pytest.importorskip("transformers")
    from tests.tiny_tokenizers import of_transformers

    original = of_transformers("byte_level", chat_template=template)
    assert render(template) == original.apply_chat_template(MESSAGES, add_generation_prompt=True, tokenize=False)


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages.__class__.__mro__ }}",
        "{{ raise_exception.__globals__['sys'] }}",
        "{{ ''.__class__.__base__.__subclasses__() }}",
        "{{ messages.__class__() }}",
        "{% include 'chat_worker.py' %}",
    ],
)
def test_a_template_reaches_neither_python_nor_files(template):
    with pytest.raises(tm.GuardError, match="the chat template failed"):
        render(template)


LOOP = (
    "{% for a in range(9999) %}{% for b in range(9999) %}{% for c in range(9999) %}{% endfor %}{% endfor %}{% endfor %}"
)


@pytest.mark.parametrize(
    ("template", "fault"),
    [
        (LOOP, "more than 5,000,000 steps"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ 'x' * 17000000 }}", "more than 16,000,000 characters"),
        ("{{ raise_exception('no \x1b[2J') }}", r"refuses these messages: no \\x1b"),
        ("{% if %}", "syntax error"),
    ],
)
def test_a_template_that_goes_wrong_is_stopped(template, fault):
    with pytest.raises(tm.GuardError, match=fault):
        render(template)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")
def test_a_template_cannot_fill_the_memory(monkeypatch):
    monkeypatch.setattr(chat, "MAX_MEMORY", 128 * 2**20)
    doubling = "{% set n = namespace(s='x') %}{% for i in range(28) %}{% set n.s = n.s ~ n.s %}{% endfor %}"
    with pytest.raises(tm.GuardError, match="may use 128 MiB"):
        render(doubling)


def test_a_template_is_rendered_only_for_messages():
    assets = {"tokenizer.json": definition("byte_level").encode(), "chat_template.jinja": b"{{ raise_exception(1) }}"}
    assert tm.preprocess(carrier(assets), text="ab")["input_ids"].shape == (1, 2)
    with pytest.raises(tm.GuardError, match="refuses"):
        tm.preprocess(carrier(assets), text=MESSAGES)


def test_a_special_token_that_is_not_known_is_not_left_empty():
    assets = {"tokenizer.json": definition("byte_level").encode(), "chat_template.jinja": CHAT_TEMPLATE.encode()}
    with pytest.raises(tm.GuardError, match="uses bos_token"):
        tm.preprocess(carrier(assets), text=MESSAGES)


def test_messages_hold_only_plain_data():
    with pytest.raises(tm.GuardError, match="only what JSON can"):
        chat.render("", [[{"role": "user", "content": print}]], {})
