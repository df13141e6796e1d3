import numpy as np

import tracedmodule as tm
from tests.models import Net, X, assert_same, traced_net
from tracedmodule.graph.evaluator import Evaluator
from tracedmodule.graph.expr import Kind

halve = tm.wrap(lambda x: x / 2, name="tests.evaluator.halve")


class Every(tm.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = tm.nn.Sequential(tm.nn.ReLU())

    def forward(self, x):
        return halve(self.inner(x)) + np.ones(6, "f4")


class Log(Evaluator):
    def __init__(self):
        self.events = []

    def run_op(self, call, inputs):
        self.events.append(call.op.name)
        return super().run_op(call, inputs)

    def run_layer_call(self, call, inputs):
        self.events.append("layer")
        return super().run_layer_call(call, inputs)

    def run_user_call(self, call, inputs):
        self.events.append("user")
        return [inputs[0] * 10]

    def enter_graph(self, graph, arguments, values):
        self.events.append(f"enter with {arguments[0].name}")

    def leave_graph(self, graph, values):
        self.events.append(f"leave {graph.name}")


def test_each_kind_of_expr_reaches_its_hook_in_run_order():
    traced, log = tm.trace_module(Every(), X), Log()
    (result,) = log.run_graph(traced.graph, [traced, X])
    assert log.events == ["enter with x", "layer", "leave Sequential", "user", "add", "leave Every"]
    assert_same(result, np.maximum(X, 0) * 10 + 1)
    assert {expr.kind for expr in traced.graph.exprs()} == set(Kind) - {Kind.RETURN}


def test_by_default_it_computes_the_model():
    traced = traced_net()
    outputs = Evaluator().run_graph(traced.graph, [traced, X])
    assert_same(traced.graph.pack_result(outputs), Net()(X))
