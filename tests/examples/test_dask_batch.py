"""Batch inference in other processes: on a local Dask cluster, and with multiprocessing."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import tracedmodule as tm
from tests.models import assert_same, traced_net, weights

BATCHES = [weights(rows, 6, seed=rows) for rows in range(1, 25)]

# Run by each worker as it starts: notes the process of every model that is unpickled.
COUNT_ARRIVALS = """
import os, tracedmodule
from tracedmodule.serialization.pickling import rebuild

def counted(*args):
    with open({path!r}, "a") as log:
        print(os.getpid(), file=log)
    return rebuild(*args)

tracedmodule._rebuild = counted
"""


def test_dask_gives_the_serial_result_also_when_a_worker_restarts(tmp_path):
    distributed = pytest.importorskip("distributed")
    from examples.dask_batch import local_cluster, predict

    traced, arrivals = traced_net(), tmp_path / "arrivals"
    options = {"preload": [COUNT_ARRIVALS.format(path=str(arrivals))], "local_directory": tmp_path}
    with local_cluster(**options) as cluster, distributed.Client(cluster) as client:
        pending = predict(client, traced, BATCHES)
        results = [next(pending) for _ in range(4)]
        held = client.has_what()
        victim = max(held, key=lambda worker: len(held[worker]))  # the results that it holds die with it
        client.restart_workers([victim])
        client.wait_for_workers(2)
        results += pending
        assert victim not in client.has_what()
        assert_same(results, [traced(batch) for batch in BATCHES])
        processes = arrivals.read_text().split()
        assert len(processes) == len(set(processes)) == 3

        with pytest.raises(tm.GuardError, match="dtype"):
            list(predict(client, traced, [BATCHES[0].astype("float64")]))


def test_spawned_processes_give_the_serial_result():
    traced = traced_net()
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_same(list(pool.map(traced, BATCHES, chunksize=12)), [traced(batch) for batch in BATCHES])
