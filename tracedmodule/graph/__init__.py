"""The graph: an Expr is a step, and a Node is a value."""
