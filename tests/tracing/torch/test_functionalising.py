import pytest

torch = pytest.importorskip("torch")


from torch.nn import functional  # noqa: E402

from tests.tracing.torch.models import assert_same, rand, trace  # noqa: E402


def test_a_pure_model_in_known_ops_is_not_rewritten(monkeypatch):
    monkeypatch.delattr(torch.export.ExportedProgram, "run_decompositions")
    mean, var = rand(3), rand(3).abs()

    def model(x):
        y = functional.dropout(functional.batch_norm(x, mean, var), training=False).transpose(0, 2)
        flat = y.flatten(), y.flatten(-2), y.flatten(1, 1), y.sum().flatten(), y.reshape(-1, 3)
        return *flat, y.contiguous(), y.to(torch.int32), y.to("cpu", torch.bool), y.to("cpu")

    assert_same(trace(model, rand(2, 3, 4)), model, rand(5, 3, 2))


def test_statistics_that_a_batch_norm_updates_are_the_new_ones():
    def model(x):
        mean, var = torch.zeros(3), torch.ones(3)
        return functional.batch_norm(x, mean, var, training=True), mean, var

    assert_same(trace(model, rand(4, 3)), model, rand(5, 3))
