"""A mask that transformers makes with `torch.vmap` keeps its sizes dynamic, if its function is elementwise."""

import pytest

torch = pytest.importorskip("torch")
masking = pytest.importorskip("transformers.masking_utils")

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import assert_same, trace  # noqa: E402


def groups(*shape):
    return torch.randint(3, shape, generator=torch.Generator().manual_seed(0))


def masked_by(rule):
    def model(ids):
        def mask_function(batch, head, query, key):
            return rule(ids, batch, query, key)

        sizes = {"batch_size": ids.shape[0], "q_length": ids.shape[1], "kv_length": ids.shape[1]}
        return masking.sdpa_mask(**sizes, mask_function=mask_function, allow_is_causal_skip=False, use_vmap=True)

    return model


@pytest.mark.parametrize(
    "rule",
    [
        lambda ids, batch, query, key: (ids[batch, query] == ids[batch, key]) | (key <= query),
        lambda ids, batch, query, key: abs(query // 2 - torch.div(key, 2, rounding_mode="trunc")) < 2,
        lambda ids, batch, query, key: query.new_ones((), dtype=torch.bool) & (3 - key > 0).to(key.device),
    ],
)
def test_an_elementwise_mask_takes_other_sizes(rule):
    model = masked_by(rule)
    traced = trace(model, groups(2, 5))
    for shape in ((2, 5), (1, 1), (3, 8)):
        assert_same(traced, model, groups(*shape))


@pytest.mark.parametrize(
    "rule",
    [
        lambda ids, batch, query, key: key <= query.max(),
        lambda ids, batch, query, key: ids[batch].sum() > key + query,
        lambda ids, batch, query, key: key + query.dim() <= query,
    ],
)
def test_any_other_mask_is_right_for_the_examples_sizes(rule):
    model = masked_by(rule)
    traced = tm.trace(model, (groups(2, 5),), check=False)
    assert_same(traced, model, 2 - groups(2, 5))
    with pytest.raises(tm.GuardError):
        traced(groups(2, 6))
