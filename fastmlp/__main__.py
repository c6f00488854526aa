"""The command line: `python -m fastmlp info` and `python -m fastmlp bench`."""

import argparse
import importlib.metadata
import importlib.util
import json
from pathlib import Path

from .base.checks import integer_in
from .base.errors import BackendError
from .bench import calls, sweep
from .bench.measure import describe_machine, fresh_process
from .bench.workload import Workload
from .engines import backends
from .formulas.activations import ACTIVATIONS
from .formulas.losses import LOSSES


def info() -> None:
    for name, value in describe_machine().items():
        print(f"{name}: {value}")
    for name in ("numba", "cffi"):
        found = importlib.util.find_spec(name)
        print(f"{name}: {importlib.metadata.version(name) if found else 'not installed'}")
    for name in backends.BACKENDS:
        if reason := backends.unavailable(name):
            status = f"unavailable ({reason})"
        elif name == "numpy":
            status = "available"
        else:
            target = backends.native(name).target
            status = f"available, target {target.name}" + (" with bf16" if target.bf16 else "")
        print(f"backend {name}: {status}")


def bench(given: argparse.Namespace) -> None:
    batches = [integer_in("a batch size", size) for size in given.batch_sizes]
    workloads = [
        Workload(given.layers, size, given.activation, given.loss, given.dtype) for size in batches
    ]
    names = given.backends or [name for name in backends.BACKENDS if not backends.unavailable(name)]
    for name in names:  # refuse what cannot work before anything is timed
        calls.network(workloads[0], backend=name, threads=given.threads)
    if given.plot and not importlib.util.find_spec("matplotlib"):
        raise ValueError("--plot needs matplotlib, from the extra 'plot'")
    for path in filter(None, (given.json, given.plot)):
        if not path.parent.is_dir():
            raise ValueError(f"there is no folder {path.parent}")
    with fresh_process() as run:
        machine = run(describe_machine)
    print(", ".join(f"{name}: {value}" for name, value in machine.items()))
    print(sweep.table_row(sweep.COLUMNS))
    records = []
    for record in sweep.sweep(
        workloads, names, integer_in("repeats", given.repeats), given.threads
    ):
        records.append(record)
        print(sweep.format_record(record), flush=True)
    if given.json:
        network = {
            name: getattr(given, name)
            for name in ("layers", "activation", "loss", "dtype", "threads")
        }
        given.json.write_text(
            json.dumps({"machine": machine, "network": network, "results": records}, indent=1)
        )
    if given.plot:
        sweep.plot(records, given.layers, given.plot)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fastmlp")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="versions, CPU target, threads and backends")
    timing = commands.add_parser("bench", help="speed and memory against batch size")
    timing.add_argument("--layers", required=True, help="widths, as in 784-256-10")
    timing.add_argument(
        "--batch-sizes", type=int, nargs="+", default=[4**power for power in range(7)]
    )
    timing.add_argument("--activation", choices=ACTIVATIONS, default="relu")
    timing.add_argument("--loss", choices=LOSSES, default="cross_entropy")
    timing.add_argument("--dtype", choices=("float32", "float64"), default="float32")
    timing.add_argument(
        "--backends", choices=backends.BACKENDS, nargs="+", help="default: all that run"
    )
    timing.add_argument("--threads", type=int)
    timing.add_argument("--repeats", type=int, default=3)
    timing.add_argument("--json", type=Path, help="write the results to this file")
    timing.add_argument("--plot", type=Path, help="draw them in this image file")
    given = parser.parse_args()
    try:
        info() if given.command == "info" else bench(given)
    except (ValueError, MemoryError, BackendError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
