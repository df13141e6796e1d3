import io

import pytest
from click.testing import CliRunner

import tracedmodule as tm
from tests.compat.megengine import files
from tracedmodule.cli import main

PATH = files.path_of("unsupported")


def test_inspect_names_each_call_with_its_place():
    calls = tm.inspect(PATH).unsupported
    assert len(calls) == 9
    assert any("math.svd" in call and "(at 'svd_out" in call for call in calls)


def test_the_commands_show_it_but_neither_pass_nor_convert_it(tmp_path):
    def run(*words):
        return CliRunner().invoke(main, [words[0], str(PATH), *map(str, words[1:])])

    assert "Not supported, so it cannot run" in run("inspect", "--graph").stdout
    assert run("view", "-o", tmp_path / "a.html").exit_code == 0
    assert "math.svd" in (tmp_path / "a.html").read_text()
    for failed in (run("verify"), run("convert", "-o", tmp_path / "a.tm")):
        assert failed.exit_code and "math.svd" in failed.stderr


def test_a_call_raises_until_it_is_edited_out():
    stored = files.stored("edited")
    (call,) = files.exprs_of(stored, "CallFunction")
    slope = tm.load(files.path_of("edited")).graph.get_function_by_type(tm.functional.leaky_relu).as_unique().kwargs
    call.state["func"] = ("megengine.functional.nn", "novelty")
    model = tm.loads(tm.dumps(tm.load(io.BytesIO(files.pickled(stored)), strict=False)), strict=False)
    with pytest.raises(tm.MissingDefinitionError, match=r"(?s)not supported.*novelty.*\(at "):
        model(*files.recorded("edited", "in0"))
    graph = model.graph
    (missing,) = [expr for expr in graph.get_function_by_type() if "novelty" in str(expr)]
    with graph.insert_exprs():
        mended = tm.functional.leaky_relu(missing.inputs[0], **slope)
    graph.replace_node({missing.outputs[0]: mended})
    graph.compile()
    files.assert_as_recorded(tm.loads(tm.dumps(model)), "edited", 0)
