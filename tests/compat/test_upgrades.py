"""The upgrades, on versions that exist only inside these tests."""

import copy
import io
import pickle

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import Net, X, assert_same, traced_net
from tests.serialization.by_the_book import File
from tracedmodule.backends.registry import get_backend
from tracedmodule.compat import loaders, migrations, upgrades
from tracedmodule.ops import table

F = tm.functional
SOFTMAX = np.exp(X) / np.exp(X).sum(0)


@pytest.fixture(autouse=True)
def own_loaders(monkeypatch):
    registry = dict(loaders.LOADERS)
    monkeypatch.setattr(loaders, "LOADERS", registry)
    monkeypatch.setattr(upgrades, "LOADERS", registry)


def frozen(model):
    """Ways to open the model later, as today's code writes it: its file and its pickle."""
    traced = tm.trace_module(model, X)
    data, pickled = tm.dumps(traced), pickle.dumps(traced)
    return lambda: tm.loads(data), lambda: pickle.loads(pickled)


@pytest.fixture
def release(monkeypatch):
    """Make a rule and a kernel the newest version of an op."""

    def install(rule, version, kernel):
        op = table.Op(rule.__name__, rule, version=version)
        monkeypatch.setitem(table.OPS, op.name, op)
        monkeypatch.setitem(get_backend("numpy")._kernels, (op.name, version), kernel)
        return op

    return install


def test_a_renamed_argument_and_a_changed_default_chain(release):
    old = frozen(lambda x: F.softmax(x, axis=0))

    def softmax(x: "Tensor", dim: "int" = -1, temperature: "float" = 2.0) -> "Tensor":  # noqa: F821
        return x

    newest = release(softmax, 3, lambda x, dim, temperature: np.exp(x / temperature) / np.exp(x / temperature).sum(dim))
    tm.register_functional_loader("softmax", version=1)(lambda newer, x, axis: newer(x=x, dim=axis))
    with pytest.raises(tm.VersionError, match="no loader from version 2 to 3 of the op 'softmax'"):
        old[0]()
    tm.register_functional_loader(newest, version=2)(lambda newer, x, dim: newer(x, dim, temperature=1.0))
    for load in old:
        model = load()
        assert model.graph.get_function_by_type(newest).as_unique().kwargs == {"dim": 0, "temperature": 1.0}
        assert File(tm.dumps(model)).exprs(name="softmax")[0]["target_version"] == 3
        assert_same(copy.deepcopy(model)(X), SOFTMAX)


def test_an_op_split_in_two(monkeypatch):
    old = frozen(lambda x: F.log_softmax(x, axis=0) + 1)
    monkeypatch.delitem(table.OPS, "log_softmax")
    with pytest.raises(tm.VersionError, match="the op 'log_softmax'"):
        old[0]()
    tm.register_functional_loader("log_softmax")(lambda _, x, axis: F.log(F.softmax(x, axis)))
    for load in old:
        assert [expr.op.name for expr in load().graph.body] == ["softmax", "log", "add"]
        assert_same(load()(X), np.log(SOFTMAX) + 1)


def test_methods_and_opdefs_have_loaders_of_their_own(release):
    (load, _) = frozen(lambda x: (F.negative(x), -x, tm.apply(tm.OpDef("negative"), x)))

    def negative(x: "Tensor") -> "Tensor":  # noqa: F821
        return x

    release(negative, 2, np.negative)
    tm.register_functional_loader("negative")(lambda newer, x: newer(x))
    assert_same(load()(X), (-X, -X, -X))
    tm.register_tensor_method_loader("__neg__")(lambda newer, x: newer(x) * 2)
    tm.register_opdef_loader("negative")(lambda newer, x: newer(x) * 3)
    assert_same(load()(X), (-X, -2 * X, -3 * X))


def test_a_loader_that_changes_the_results_type_is_refused(monkeypatch):
    (load, _) = frozen(np.tanh)
    monkeypatch.delitem(table.OPS, "tanh")
    tm.register_functional_loader("tanh")(lambda _, x: x.sum())
    with pytest.raises(tm.FormatError, match="results of other types"):
        load()


def test_a_users_function_is_upgraded_without_being_run():
    first, calls = tm.wrap(lambda x, percent: x * (percent / 100), name="upgrades.scale"), []
    old = frozen(lambda x: first(x, 50))

    @tm.wrap(name="upgrades.scale", version=2)
    def scale(x, *, factor):
        calls.append(factor)
        return x * factor

    with pytest.raises(tm.VersionError, match="version 1 to 2 of the function 'upgrades.scale'"):
        old[0]()
    tm.register_functional_loader(scale, version=1)(lambda newer, x, percent: newer(x, factor=percent / 100))
    models = [load() for load in old]
    assert calls == []
    assert_same([model(X) for model in models], [X / 2] * 2)
    newer = tm.dumps(models[0])
    tm.wrap(first, name="upgrades.scale")
    with pytest.raises(tm.VersionError, match="version 2 of the function 'upgrades.scale'"):
        tm.loads(newer)
    assert tm.dumps(tm.loads(newer, strict=False)) == newer


def test_a_users_module_is_upgraded():
    @tm.register_as_builtin(name="upgrades.Gain")
    class Percent(tm.nn.Module):
        def forward(self, x):
            return x * self.percent / 100

    layer = Percent()
    layer.percent = np.full(6, 50, "f4")
    old = frozen(tm.nn.Sequential(layer))

    @tm.register_as_builtin(name="upgrades.Gain", version=3)
    class Gain(tm.nn.Module):
        def forward(self, x):
            return x * self.gain + self.shift

    tm.register_module_loader(Gain, version=1)(lambda old: {"gain": old["percent"] / 100})
    with pytest.raises(tm.VersionError, match="version 2 to 3 of the module 'upgrades.Gain'"):
        old[0]()
    tm.register_module_loader("upgrades.Gain", version=2)(lambda old: {**old, "shift": 0})
    for load in old:
        assert list(load().state_dict()) == ["0.gain"]
        assert_same(load()(X), X / 2)


def test_a_layer_is_upgraded(monkeypatch):
    old = frozen(tm.nn.Sequential(tm.nn.LeakyReLU(0.25)))
    monkeypatch.setattr(tm.nn.LeakyReLU, "_version", 2)
    monkeypatch.setattr(tm.nn.LeakyReLU, "forward", lambda self, x: F.leaky_relu(x, 1 / self.negative_slope))
    tm.register_module_loader(tm.nn.LeakyReLU)(lambda old: {**old, "negative_slope": 1 / old["negative_slope"]})
    for load in old:
        assert_same(load()(X), np.where(X > 0, X, X / 4))


def test_changed_layouts_are_migrated_in_turn(monkeypatch):
    file, (_, unpickle) = File(tm.dumps(traced_net())), frozen(Net())
    file.record["layers"] = file.record.pop("modules")[::-1]
    monkeypatch.setattr(migrations, "FORMAT_VERSION", 3)

    def rename(record):
        return {("modules" if key == "layers" else key): value for key, value in record.items()}

    monkeypatch.setitem(migrations.MIGRATIONS, 1, rename)
    for load in (lambda: tm.loads(bytes(file)), unpickle):
        with pytest.raises(tm.VersionError, match="no migration from format 2 to format 3"):
            load()
    monkeypatch.setitem(migrations.MIGRATIONS, 2, lambda record: {**record, "modules": record["modules"][::-1]})
    model = tm.loads(bytes(file))
    assert_same(model(X), Net()(X))
    assert tm.inspect(io.BytesIO(tm.dumps(model))).format_version == 3


def layer(file):
    return next(module for module in file.record["modules"] if module["category"] == "layer")


TOO_NEW = {
    "format 2": lambda file: file.header["__metadata__"].update(tracedmodule="2"),
    "features \\['sparse'\\]": lambda file: file.record.update(requires=["sparse"], sparse=[]),
    "version 4 of the op 'tanh'": lambda file: file.exprs(name="tanh")[0].update(target_version=4),
    "the op 'warp'": lambda file: file.exprs(name="tanh")[0].update(name="warp"),
    "the layer 'Mamba'": lambda file: layer(file).update(name="Mamba"),
    "version 2 of the module 'Linear'": lambda file: layer(file).update(type_version=2),
}


@pytest.mark.parametrize("naming", TOO_NEW)
def test_a_newer_file_says_what_is_too_new_and_who_wrote_it(naming):
    file = File(tm.dumps(traced_net()))
    file.header["__metadata__"]["tracedmodule_writer"] = "tracedmodule 9.1"
    TOO_NEW[naming](file)
    with pytest.raises(tm.VersionError, match=f"{naming}.*written by tracedmodule 9.1"):
        tm.loads(bytes(file))


def test_unknown_optional_data_survives_loading_editing_and_saving():
    file = File(tm.dumps(traced_net()))
    file.record["extra"] = {"future": {"table": [1, b"two", 3.5], 4: None}}
    model = pickle.loads(pickle.dumps(tm.optimize(tm.loads(bytes(file))).flatten()))
    assert File(tm.dumps(model)).record["extra"] == file.record["extra"]
