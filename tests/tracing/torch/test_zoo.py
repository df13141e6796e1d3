import pytest

torch = pytest.importorskip("torch")

pytest.importorskip("transformers")

import tracedmodule as tm  # noqa: E402
from fixtures import coverage  # noqa: E402
from tests import zoo  # noqa: E402
from tests.tracing.torch.models import assert_same, trace  # noqa: E402
from tracedmodule.runtime.comparison import difference  # noqa: E402


@pytest.mark.parametrize("name", zoo.CASES)
def test_a_loaded_trace_gives_torchs_answers_at_other_sizes(name):
    case, traced = zoo.traced(name)
    assert list(traced.state_dict()) == list(case.model.state_dict())
    for path, module in case.model.named_modules():
        if type(module) in (torch.nn.Linear, torch.nn.Conv2d, torch.nn.LayerNorm, torch.nn.Embedding, torch.nn.LSTM):
            assert type(traced.get_submodule(path)) is getattr(tm.nn, type(module).__name__), path
    for index, inputs in enumerate([case.example, *case.others], start=-1):
        if index in zoo.MAY_REFUSE.get(name, ()):
            with pytest.raises(tm.GuardError, match="pixel_values"):
                traced(**inputs)
        else:
            assert_same(traced, case.model, **inputs)


@pytest.mark.parametrize("name", zoo.CASES)
def test_a_model_that_uses_nothing_new_saves_only_what_the_first_release_has(name):
    released = (coverage.HERE / "release-1.0.0.txt").read_text().splitlines()
    used = [
        entry for entry in coverage.used_by(zoo.file(name)) if entry.startswith(("format", "feature", "op", "layer"))
    ]
    assert len(used) > 1 and set(used) - set(released) == set()


def test_the_longest_sequence_that_the_model_takes_is_not_refused():
    case, traced = zoo.traced("tied_lm")
    assert_same(traced, case.model, torch.randint(zoo.VOCAB, (2, 64)))
    with pytest.raises(tm.GuardError, match=r"tokens\.shape\[1\] <= 64 at zoo\.py:\d+.*trace again"):
        traced(torch.randint(zoo.VOCAB, (2, 65)))


def test_the_key_value_cache_of_a_default_config_is_none():
    import transformers

    config = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval()
    traced, ids = trace(model, torch.tensor([[1, 2, 3]])), torch.randint(20, (3, 6))
    result, expected = traced(ids), model(ids)
    (name,) = expected.keys() - {"logits"}
    assert result[name] is None
    assert difference(result.logits, expected.logits) is None
    assert any("cache" in note for note in traced.graph.signature.notes)
