"""Surgery on graphs, built on the IR's interface."""
