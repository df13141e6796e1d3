import numpy as np
import pytest

import tracedmodule as tm
from tests.editing.checks import assert_gives
from tests.models import Block, X, traced_net

F = tm.functional


@tm.wrap(name="tests.search.twice")
def twice(x):
    return x * 2


def test_a_shared_graph_is_listed_once_and_children_only_on_request():
    block = Block(1)
    graph = tm.trace_module(tm.nn.Sequential(Block(2), block, block), X).graph
    assert graph.get_function_by_type(F.tanh).as_count() == 2
    assert graph.get_function_by_type(F.tanh, recursive=False).as_list() == []
    assert graph.get_method_by_type("__call__", recursive=False).as_count() == 3
    assert {node.module_type for node in graph.get_module_by_type(tm.nn.Linear)} == {tm.nn.Linear}


def test_ids_and_names_find_their_owners():
    graph = traced_net().graph
    exprs, nodes = graph.exprs().as_dict(), graph.nodes().as_dict()
    assert (len(exprs), len(nodes)) == (graph.exprs().as_count(), graph.nodes().as_count())
    assert all(graph.get_expr_by_id(id).as_unique() is expr for id, expr in exprs.items())
    assert graph.get_node_by_id(list(nodes)[:3]).as_list() == list(nodes.values())[:3]
    assert graph.get_node_by_name("BLOCK?.1.sc*").as_count() == 1
    assert graph.get_node_by_name("BLOCK?.1.sc*", ignorecase=False).as_count() == 0
    assert graph.get_node_by_name("Net.blocks.1.project").as_unique().module_type is tm.nn.Linear


@pytest.mark.parametrize(("op", "count"), [(F.tanh, 2), (F.relu, 0)])
def test_as_unique_says_how_many_there_are(op, count):
    with pytest.raises(tm.GraphError, match=f"{count} matches"):
        tm.trace_module(lambda x: F.tanh(F.tanh(x)), X).graph.get_function_by_type(op).as_unique()


def test_dependencies_come_in_run_order():
    graph = tm.trace_module(lambda x, y: (F.relu(x) + 1, F.tanh(y)), X, X).graph
    first, relu, add = graph.get_dep_exprs(graph.outputs[0])
    assert (first, relu.op, add.op) == (graph.inputs[1].expr, F.relu, F.add)


def test_each_predicate_picks_its_kind():
    class Model(tm.nn.Module):
        def __init__(self):
            self.act = tm.nn.ReLU()

        def forward(self, x):
            return tm.apply(tm.OpDef("sum", axis=0), twice(F.tanh(self.act(x + np.ones(6, "f4")))))

    exprs = tm.trace_module(Model(), X).graph.exprs().as_list()

    def count(predicate, *wanted):
        return sum(predicate(expr, *wanted) for expr in exprs)

    assert [count(p) for p in (tm.is_input, tm.is_constant, tm.is_getattr, tm.is_call_function)] == [2, 1, 1, 2]
    assert [count(tm.is_call_module, cls) for cls in (None, tm.nn.ReLU, tm.nn.Linear)] == [1, 1, 0]
    assert [count(tm.is_call_tensor_method, m) for m in (None, "__add__", ("__mul__", "sum"))] == [1, 1, 0]
    assert [count(tm.is_call_function, f) for f in (twice, F.tanh, F.relu, (twice, F.tanh))] == [1, 1, 0, 2]
    opdefs = None, "sum", F.sum, tm.OpDef("sum", axis=0), tm.OpDef("sum", axis=1)
    assert [count(tm.is_apply_def, opdef) for opdef in opdefs] == [1, 1, 1, 1, 0]


def test_a_loop_skips_what_it_removed_and_what_it_added():
    traced = tm.trace_module(lambda x: F.relu(F.relu(F.relu(x))), X)
    graph, seen = traced.graph, []
    first, second, third = graph.get_function_by_type(F.relu)
    for expr in graph.get_function_by_type(F.relu):
        seen.append(expr)
        if expr is first:
            with graph.insert_exprs():
                new = F.relu(-expr.inputs[0])
            graph.replace_node({second.outputs[0]: new})
            graph.compile()  # removes the current Expr and the next
    assert seen == [first, third]
    assert_gives(traced, np.maximum(-X, 0), X)
