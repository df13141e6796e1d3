import pytest
import torch

from tests.aten.checks import check_op, check_shapes, randn
from tests.torch_versions import needs_torch
from tracedmodule import aten

ops, nn = torch.ops.aten, torch.nn.functional
attention = ops.scaled_dot_product_attention.default


def test_normalisations_follow_dynamic_sizes():
    weight = randn(4).abs()

    def model(x):
        return {
            "batch": (nn.batch_norm(x, weight, weight, weight), nn.batch_norm(x, None, None, training=True)),
            "sample": (nn.instance_norm(x, weight=weight), nn.group_norm(x, 2, weight), nn.local_response_norm(x, 2)),
            "last": (nn.layer_norm(x, x.shape[1:]), nn.rms_norm(x, x.shape[2:])),
            "attention": nn.scaled_dot_product_attention(x, x, x, is_causal=True),
        }

    check_shapes(model, (2, 4, 5), (3, 4, 9), (1, 4, 3))


def test_float32_weights_serve_a_half_input():
    check_op(ops.layer_norm.default, randn(2, 4).bfloat16(), [4], randn(4), randn(4))


@needs_torch("2.5")
@pytest.mark.parametrize("heads", [(4, 2, 2), (4, 2, 1), (1, 3, 3)])
def test_attention_with_unequal_heads(heads):
    check_op(attention, *(randn(2, count, 3, 8) for count in heads), enable_gqa=heads[0] > 1)


@needs_torch("2.5")
def test_a_query_that_may_see_nothing_gives_zeros():
    check_op(attention, *[randn(2, 2, 3, 8)] * 3, torch.ones(3, 3, dtype=torch.bool).tril(-1))


def test_attention_with_dropout_is_random():
    with pytest.raises(aten.Random):
        check_op(attention, *[randn(2, 3, 8)] * 3, None, 0.5)


def test_bags_may_be_empty_or_only_padding():
    weight = randn(5, 3)

    def model(ids, offsets):
        return [nn.embedding_bag(ids, weight, offsets, mode=mode, padding_idx=-1) for mode in ("sum", "mean", "max")]

    tensor = torch.tensor
    check_shapes(model, [tensor([1, 2, 4, 0]), tensor([0, 3])], [tensor([4, 3, 3, 1, 2]), tensor([0, 1, 1])])


def test_norms_in_training_and_renormed_embeddings():
    def model(x):
        weight, mean, var, table = x[0, :, 0], x[0, :, 1].clone(), x[0, :, 2].exp(), x[0].clone()
        by_instance = torch.nn.functional.instance_norm(x, mean, var, weight, -weight)
        by_batch = torch.native_batch_norm(x, weight, None, mean, var, True, 0.1, 1e-5)
        row = torch.nn.functional.embedding(torch.tensor([1]), table, max_norm=1)
        return by_instance, by_batch, mean, var, row, table

    check_shapes(model, (2, 3, 4), (3, 5, 6))
