import io
import tracemalloc

import numpy as np
import pytest

import tracedmodule as tm
from tests.compat.torch.archives import FOLDER
from tracedmodule.editing.quantization.quantize import FORMS
from tracedmodule.ops import dtypes

F, nn = tm.functional, tm.nn
TOKENS = np.array([[1, 5, 0, 9], [3, 3, 7, 2]])


def draw(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32") / 4


class Net(nn.Module):
    """Every kind of use of a weight, with a tie, a loop, and a weight that is used in another way too."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(12, 32, padding_idx=0), nn.Linear(32, 12, bias=False)
        self.conv, self.narrow = nn.Conv1d(32, 32, 3, padding=1), nn.Conv1d(32, 32, 1, groups=8)
        self.up, self.cell, self.norm = nn.ConvTranspose1d(32, 32, 1), nn.Linear(32, 32), nn.LayerNorm(32)
        self.first, self.second, self.table = draw(32, 64), draw(32, 64), draw(12, 32)
        self.register_buffer("basis", draw(32, 32))
        self.load_state_dict({k: draw(*v.shape, seed=n) for n, (k, v) in enumerate(self.state_dict().items())})
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        x = self.embed(tokens) + self.table[tokens]
        x = self.up(self.narrow(self.conv(x.transpose(0, 2, 1)))).transpose(0, 2, 1)
        x = np.tanh(x @ self.first) @ self.second.T + self.first.mean(1)
        _, rows = tm.scan(lambda h, row: (np.tanh(self.cell(h + row)),) * 2, x[0] * 0, x)
        return self.head(self.norm(self.cell(rows)) @ self.basis)


AXES = {"first": 1, "up.weight": 1}
WEIGHTS = {
    "first",
    "second",
    "table",
    *(f"{name}.weight" for name in ("embed", "head", "conv", "narrow", "up", "cell")),
}


@pytest.fixture(scope="module")
def traced():
    return tm.trace_module(Net(), TOKENS)


def floats_of(state, key, shape):
    """What docs/quantization.md says that the stored arrays mean."""
    values = state[key]
    if f"{key}_zero" not in state:
        return values.astype("f4") * state.get(f"{key}_scale", np.float32(1))
    scale, zero = (np.repeat(state[f"{key}_{name}"], 32, 1) for name in ("scale", "zero"))
    rows = (np.dstack([values % 16, values // 16]).reshape(scale.shape).astype("f4") - zero) * scale
    axis = AXES.get(key, 0)
    return np.moveaxis(rows.reshape(np.moveaxis(np.empty(shape), axis, 0).shape), 0, axis)


@pytest.mark.parametrize(
    ("form", "error"), [("int8", 1 / 250), ("int4", 1 / 14), ("float16", 2**-11), ("bfloat16", 2**-8)]
)
def test_it_is_the_original_model_on_the_rounded_weights(traced, form, error):
    before, original = traced(TOKENS), Net()
    small = tm.loads(tm.dumps(tm.quantize(traced, form)))
    state, old = small.state_dict(), original.state_dict()
    assert {key for key in old if state[key].dtype != np.float32} == WEIGHTS
    assert small.embed.weight is small.head.weight
    rounded = {key: floats_of(state, key, old[key].shape) for key in WEIGHTS}
    for key, array in rounded.items():
        assert np.abs(array - old[key]).max() <= error * np.abs(old[key]).max()
    original.load_state_dict(rounded, strict=False)
    for tokens in (TOKENS, np.arange(30).reshape(3, 10) % 12):
        np.testing.assert_allclose(small(tokens), original(tokens), atol=2e-5, strict=True)
    np.testing.assert_array_equal(traced(TOKENS), before)


def test_int4_leaves_embeddings_and_short_rows_in_int8(traced):
    state = tm.quantize(traced, "int4").state_dict()
    assert {key for key in WEIGHTS if state[key].dtype == np.int8} == {
        "embed.weight",
        "head.weight",
        "table",
        "narrow.weight",
    }


@pytest.mark.parametrize("form", FORMS)
def test_other_backends_and_onnx_agree_and_the_weights_stay_small(traced, form):
    onnx, runtime, _ = map(pytest.importorskip, ("onnx", "onnxruntime", "torch"))
    small, stream = tm.quantize(traced, form), io.BytesIO()
    for backend in ("torch", "onnxruntime", "onnxruntime-frozen"):
        np.testing.assert_allclose(small.with_backend(backend)(TOKENS), small(TOKENS), atol=2e-5)
    tm.to_onnx(small, stream)
    [exported] = runtime.InferenceSession(stream.getvalue()).run(None, {"tokens": TOKENS})
    np.testing.assert_allclose(exported, small(TOKENS), atol=2e-5)
    stored = sum(len(tensor.raw_data) for tensor in onnx.load_from_string(stream.getvalue()).graph.initializer)
    assert stored < 1.05 * sum(array.nbytes for array in small.state_dict().values())


@pytest.mark.parametrize("form", FORMS)
def test_optimize_does_not_widen_the_weights(traced, form):
    small = tm.quantize(traced, form)
    optimized = tm.optimize(small)
    assert all(optimized.state_dict()[key].itemsize <= 2 for key in WEIGHTS)
    np.testing.assert_allclose(optimized(TOKENS), small(TOKENS), atol=2e-5)


@pytest.mark.parametrize("skip", [["head"], "embed.weight"])
def test_skipping_one_name_skips_a_tied_weight(traced, skip):
    small = tm.quantize(traced, "int8", skip=skip)
    assert small.embed.weight is small.head.weight is traced.embed.weight
    assert small.conv.weight.dtype == np.int8


def test_mistakes_are_named(traced):
    with pytest.raises(tm.GraphError, match="did you mean 'head'"):
        tm.quantize(traced, "int8", skip=["heads"])
    with pytest.raises(ValueError, match="'int2'"):
        tm.quantize(traced, "int2")
    small = tm.quantize(traced, "int8")
    with pytest.raises(tm.GraphError, match="already quantised"):
        tm.quantize(tm.loads(tm.dumps(small, metadata={})), "int4")
    with pytest.raises(tm.GraphError, match="is int8"):
        small.load_state_dict(traced.state_dict(), strict=False)


def linear_with(weight):
    layer = nn.Linear(*weight.shape[::-1], bias=False)
    layer.weight = weight
    return tm.trace(nn.Sequential(layer), (np.zeros((1, weight.shape[1]), weight.dtype),), check=False)


@pytest.mark.parametrize(("form", "value"), [("int8", np.inf), ("int4", np.nan), ("float16", 1e5)])
def test_a_weight_that_does_not_fit_is_refused(form, value):
    with pytest.raises(tm.GraphError, match=f"cannot store 0.weight as {form}"):
        tm.quantize(linear_with(np.full((2, 32), value, "f4")), form)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize(("form", "error"), [("int8", 0.02), ("int4", 0.1)])
def test_the_arithmetic_keeps_its_dtype_also_for_tiny_and_zero_rows(dtype, form, error):
    weight = (draw(3, 32) * [[1], [1e-3], [0]]).astype(dtypes.from_name(dtype))
    got = tm.quantize(linear_with(weight), form)(np.eye(32, dtype=weight.dtype))
    assert got.dtype == weight.dtype
    assert (
        np.abs(got.T.astype(float) - weight.astype(float)).max(1) <= error * np.abs(weight.astype(float)).max(1)
    ).all()


def test_a_model_with_nothing_to_shrink_gets_a_warning():
    with pytest.warns(UserWarning, match="no weight that bfloat16 would make smaller"):
        assert tm.quantize(linear_with(draw(2, 2).astype("f2")), "bfloat16")[0].weight.dtype == np.float16


def test_examples_are_embedded_afresh_and_their_move_is_reported(traced):
    loaded = tm.loads(tm.dumps(traced, examples=[((TOKENS,), {})]))
    with pytest.warns(UserWarning, match="moved the embedded examples' results by"):
        small = tm.quantize(loaded, "int8")
    info, want = tm.verify(io.BytesIO(tm.dumps(small))), traced(TOKENS)
    moved = np.abs(small(TOKENS) - want).max() / np.abs(want).max()
    assert info.examples == 1 and info.quantization == {"weights": "int8", "moved": pytest.approx(moved)}


def test_the_constants_of_a_function_count_as_its_weights():
    weight, x = draw(64, 32), draw(2, 64)
    traced = tm.trace_module(lambda x: x @ weight, x)
    small = tm.quantize(traced, "int8")
    assert len(tm.dumps(small)) < len(tm.dumps(traced)) / 2
    np.testing.assert_allclose(small(x), x @ weight, atol=0.03)


@pytest.mark.parametrize("form", ["int8", "int4", "float16"])
def test_a_weight_times_its_own_transpose(form):
    class Gram(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = draw(8, 64)

        def forward(self, x):
            return x @ (self.weight @ self.weight.T)

    original, x = Gram(), draw(2, 8)
    small = tm.quantize(tm.trace_module(original, x), form)
    original.weight = floats_of(small.state_dict(), "weight", (8, 64))
    np.testing.assert_allclose(small(x), original(x), rtol=1e-4, atol=1e-4)


def test_an_archive_keeps_its_branches():
    model, x = tm.load(FOLDER / "cond-2.13.0.pt2"), draw(3, 3)
    small = tm.quantize(model, "int8")
    assert small.first.weight.dtype == small.second.weight.dtype == np.int8
    for given in (x, -x):
        np.testing.assert_allclose(small(given), model(given), atol=0.02)


@pytest.mark.parametrize("form", [*FORMS, "traced in float16", "traced in bfloat16"])
def test_a_call_never_widens_a_whole_matrix(form):
    weight = draw(1024, 1024)
    if form in FORMS:
        model, x = tm.quantize(linear_with(weight), form), weight[:1]
    else:
        half = weight.astype(dtypes.from_name(form.split()[-1]))
        model, x = linear_with(half), half[:1]
    model(x)
    tracemalloc.start()
    try:
        got = model(x)
        assert tracemalloc.get_traced_memory()[1] < weight.nbytes / 4
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(got.astype("f4"), weight[:1] @ weight.T, atol=1)


def test_a_torch_model_with_conv1d_and_a_cache_is_its_original_on_the_rounded_weights():
    torch, hf = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = hf.GPT2Config(vocab_size=12, n_embd=32, n_layer=1, n_head=2, initializer_range=0.3, eos_token_id=None)
    original = hf.GPT2LMHeadModel(config).eval()
    small = tm.loads(tm.dumps(tm.quantize(tm.trace_generation(original), "int8")))
    state = small.state_dict()
    assert all(state[key].dtype == np.int8 for key, value in original.state_dict().items() if value.ndim == 2)
    assert state["transformer.h.0.mlp.c_fc.weight_scale"].shape == (1, 128)
    original.load_state_dict({key: torch.tensor(floats_of(state, key, None)) for key in original.state_dict()})
    given = {"input_ids": TOKENS, "attention_mask": np.ones_like(TOKENS)}
    want = original.generate(**{key: torch.tensor(value) for key, value in given.items()}, max_new_tokens=6)
    np.testing.assert_array_equal(tm.generate(small, **given, max_new_tokens=6), want)
