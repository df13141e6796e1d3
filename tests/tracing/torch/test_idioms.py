import pytest

torch = pytest.importorskip("torch")

pytest.importorskip("transformers")

import tracedmodule as tm  # noqa: E402
from tests import idioms  # noqa: E402
from tests.tracing.torch.models import assert_same  # noqa: E402

REFUSED = {"dynamically_quantised": "tm.wrap", "forces_by_autograd": "no gradients"}


@pytest.mark.parametrize("name", [name for name in idioms.CASES if name not in REFUSED])
@pytest.mark.filterwarnings("ignore")
def test_code_as_people_write_it_gives_torchs_answers(name):
    model, example, others = idioms.CASES[name]()
    traced = tm.trace_module(model, *example)
    for number, inputs in enumerate([example, *others], start=-1):
        try:
            assert_same(tm.loads(tm.dumps(traced)), model, *inputs)
        except tm.GuardError:
            assert number in idioms.MAY_REFUSE[name]
            assert_same(tm.add_trace(traced, model, *inputs), model, *inputs)


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.filterwarnings("ignore")
def test_the_rest_is_refused_with_a_way_out(name):
    model, example, _ = idioms.CASES[name]()
    with pytest.raises(tm.TraceError, match=REFUSED[name]):
        tm.trace_module(model, *example)
