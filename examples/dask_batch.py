"""Batch inference on a Dask cluster, in which each worker receives the model once.

Usage: python dask_batch.py [SCHEDULER_ADDRESS]    (without one, it starts two workers on this machine)
"""

import sys
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from dask.distributed import Client, LocalCluster, Worker, WorkerPlugin, get_worker

import tracedmodule as tm


class HeldModel(WorkerPlugin):
    """The scheduler hands a plugin to every worker, also to one that joins or restarts later."""

    def __init__(self, model: tm.TracedModule) -> None:
        self.model = model

    def setup(self, worker: Worker) -> None:
        """Nothing to do: the worker keeps its plugins, and so the model, by name."""


def run_batch(batch: Any, name: str) -> Any:
    return get_worker().plugins[name].model(batch)


def predict(client: Client, model: tm.TracedModule, batches: Iterable[Any]) -> Iterator[Any]:
    """`model(batch)` for each batch, in order. Dask repeats whatever a worker that dies had done."""
    name = f"model-{uuid.uuid4()}"
    client.register_plugin(HeldModel(model), name=name)
    try:
        for future in [client.submit(run_batch, batch, name, pure=False) for batch in batches]:
            yield future.result()
    finally:
        client.unregister_worker_plugin(name)


def local_cluster(**options: Any) -> LocalCluster:
    """Two worker processes, which listen on loopback only."""
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        **options,
    )


def main() -> None:
    rng = np.random.default_rng(0)
    batches = [rng.standard_normal((rows, 16), dtype="float32") for rows in range(1, 33)]
    source = tm.nn.Sequential(tm.nn.Linear(16, 64), tm.nn.ReLU(), tm.nn.Linear(64, 4))
    model = tm.trace_module(source, batches[-1])  # or tm.load("model.tm")
    with Client(sys.argv[1] if sys.argv[1:] else local_cluster()) as client:
        results = list(predict(client, model, batches))
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_allclose(result, model(batch), atol=1e-5)
    print(f"{len(results)} batches, each with the serial result")


if __name__ == "__main__":
    main()
