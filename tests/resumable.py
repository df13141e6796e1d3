"""Running a long list of checks, each in a process of its own, with a file of results from which to go on."""

import argparse
import gc
import json
import multiprocessing
import resource
import signal
import time
from pathlib import Path

_MOST_MEMORY = 12 << 30


def parser(prog, description, results):
    parser = argparse.ArgumentParser(prog=prog, description=description)
    parser.add_argument("names", nargs="*", help="check only these, whatever the file of results says")
    parser.add_argument("--results", type=Path, default=results, metavar="FILE", help="default: %(default)s")
    parser.add_argument("--resume", action="store_true", help="skip what the file of results has")
    parser.add_argument("--again", nargs="+", default=[], metavar="VERDICT", help="resume, but check these anew")
    parser.add_argument("--seconds", type=int, default=60, help="the limit on each one's CPU time")
    return parser


def run(names, judge, options, *, quiet, stopped):
    """The result of `judge` for each name: a dict with a "verdict". Those not in `quiet` are printed as they come.

    `stopped(reason)` makes the result for a check that ran out of time or died.
    """
    keeps = options.results.exists() and (options.names or options.resume or options.again)
    results = json.loads(options.results.read_text()) if keeps else {}
    open_names = [name for name in names if name not in results or results[name]["verdict"] in options.again]
    options.results.parent.mkdir(parents=True, exist_ok=True)
    gc.freeze()  # or each process would copy the memory of all that is imported
    for name in options.names or open_names:
        results[name] = _in_own_process(judge, name, options.seconds, stopped)
        if options.names or results[name]["verdict"] not in quiet:
            print(name, results[name], flush=True)
        options.results.write_text(json.dumps(results, indent=1))
    return results


def _in_own_process(judge, name, seconds, stopped):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work():
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
        sender.send(judge(name) | {"seconds": round(time.process_time(), 1)})

    process = context.Process(target=work)
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        process.join()
        is_late = process.exitcode == -signal.SIGKILL
        return stopped(f"it took over {seconds} s" if is_late else f"its process ended with {process.exitcode}")
    finally:
        process.join()
