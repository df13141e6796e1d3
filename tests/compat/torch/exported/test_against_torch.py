import io

import numpy as np
import pytest

import tracedmodule as tm

torch = pytest.importorskip("torch")
AUTO = torch.export.Dim.AUTO


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, torch.nn.Linear(3, 3)

    def forward(self, *xs):
        return self.function(self, *xs)


def exported(module, *args, dynamic_shapes=None, **options):
    stream = io.BytesIO()
    with torch.no_grad():
        torch.export.save(torch.export.export(module, args, dynamic_shapes=dynamic_shapes), stream, **options)
    return stream.getvalue()


def rows(count):
    return torch.linspace(-1, 2, 3 * count).reshape(count, 3)


def assert_agree(model, original, *args):
    with torch.no_grad():
        want = original(*args)
    got = model(*(arg.numpy() if torch.is_tensor(arg) else arg for arg in args))
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-5, atol=1e-5, strict=True)


def loops(self, x):
    _, y = torch.while_loop(lambda i, y: i < x.shape[0], lambda i, y: (i + 1, self.layer(y)), (torch.tensor(0), x))
    total, products = torch._higher_order_ops.scan(lambda c, row: (c + row, c * row), torch.zeros(3), x)
    return y, total, products, torch._higher_order_ops.map(lambda row, w: row * w, x, y[0])


def test_loops_run_for_other_numbers_of_passes():
    original = Function(loops)
    model = tm.loads(exported(original, rows(4), dynamic_shapes=(({0: AUTO},),)))
    assert_agree(model, original, rows(7))


def test_sizes_and_integers_stay_dynamic_and_a_count_of_results_is_guarded():
    original = Function(lambda self, x, n: (x[: x.shape[0] // 2] * x.shape[0] ** 0.5 + n, *x.split(4)))
    model = tm.loads(exported(original, rows(6), 4, dynamic_shapes=(({0: AUTO}, torch.export.Dim.DYNAMIC),)))
    assert_agree(model, original, rows(7), 9)
    with pytest.raises(tm.GuardError):
        model(rows(9).numpy(), 9)


def test_a_write_to_an_input_is_refused():
    with pytest.raises(tm.FormatError, match="writes to its input"):
        tm.loads(exported(Function(lambda self, x: x.mul_(2) + 1), rows(2)))


def test_training_mode_is_kept_with_a_warning_and_extra_files_are_assets():
    original = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Tanh())
    data = exported(original, rows(4), extra_files={"labels.txt": "cat"})
    with pytest.warns(UserWarning, match="training mode"):
        model = tm.loads(data)
    assert tm.assets(model) == {"labels.txt": b"cat"}
    assert_agree(model, original, rows(4))
    for key, value in original.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[key], value.numpy(), rtol=1e-5)
    assert_agree(model[1], original[1], rows(4))
