"""Data-parallel ranks on loopback: fastmlp over MPI, and PyTorch's DDP over gloo."""

import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from fastmlp.bench.calls import Call, network
from fastmlp.bench.measure import Timing, time_call
from fastmlp.bench.workload import Workload

from .effort import Effort
from .tables import microseconds, table

WORKLOAD = Workload("784-256-128-10", 1024)
MODEL_NODES, LATENCY, UPDATE_SECONDS = (4, 8, 16, 32, 64), 20e-6, 100e-6


def mpi_command(ranks: int) -> list[str]:
    launcher = Path(sys.executable).with_name("mpiexec")
    return [
        str(launcher),
        "-launcher",
        "fork",
        "-iface",
        "lo",
        "-hosts",
        "127.0.0.1",
        "-n",
        str(ranks),
    ]


def _fastmlp(workload: Workload, comm: Any) -> Call:
    X, y = (np.array_split(array, comm.size)[comm.rank].copy() for array in workload.data())
    net = network(workload, threads=1)
    return lambda: net.fit(X, y, 5, workload.batch, comm=comm), 5 * workload.rows // workload.batch


def _ddp(workload: Workload, comm: Any) -> Call:
    import torch

    from . import peer_torch

    torch.set_num_threads(1)
    meeting = comm.bcast(tempfile.mkdtemp() if comm.rank == 0 else None)
    torch.distributed.init_process_group(
        "gloo", f"file://{meeting}/store", rank=comm.rank, world_size=comm.size
    )
    model = torch.nn.parallel.DistributedDataParallel(
        peer_torch.sequential(workload), gradient_as_bucket_view=True, static_graph=True
    )
    update = peer_torch.stepper(workload, model)
    data = [
        tensor.chunk(comm.size)[comm.rank] for tensor in peer_torch.tensors(workload, workload.rows)
    ]
    return lambda: peer_torch.epoch(
        update, data, workload.batch // comm.size
    ), workload.rows // workload.batch


def time_ranks(contender: str, ranks: int, repeats: int) -> Timing:
    command = [
        *mpi_command(ranks),
        sys.executable,
        "-m",
        "mpi4py",
        "-m",
        __name__,
        contender,
        str(repeats),
    ]
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    output = subprocess.check_output(command, env=kept | {"GLOO_SOCKET_IFNAME": "lo"}, timeout=600)
    return Timing(tuple(json.loads(output.splitlines()[-1])))


def ranks(effort: Effort) -> str:
    entries = [(contender, count) for contender in ("fastmlp", "ddp") for count in (1, 2)]
    rounds = [
        [time_ranks(*entry, effort.repeats) for entry in entries] for _ in range(effort.rounds)
    ]
    timings = [
        Timing(sum((each.samples for each in tries), ())) for tries in zip(*rounds, strict=True)
    ]
    rows = [
        (name, microseconds(one), microseconds(two), f"{one.seconds / two.seconds:.2f}x")
        for name, one, two in (
            ("fastmlp, MPICH", *timings[:2]),
            ("PyTorch DDP, gloo", *timings[2:]),
        )
    ]
    measured = table(("µs a step", "one rank", "two ranks", "gain"), rows)
    return f"{measured}\n\n{_model(timings[0].seconds)}"


def _model(one_rank: float) -> str:
    """See docs/scaling.md for the equation."""
    size, rows = network(WORKLOAD)._learner.model.planes[0].nbytes, []
    for batch, gigabits in itertools.product((1024, 16_384), (10, 100)):
        alone, cells = one_rank * batch / WORKLOAD.batch, []
        for nodes in MODEL_NODES:
            exchange = (
                2 * (nodes - 1) / nodes * size * 8 / (gigabits * 1e9)
                + 3 * math.log2(nodes) * LATENCY
            )
            seconds = alone / nodes + exchange + UPDATE_SECONDS
            cells.append(f"{seconds * 1e3:.2f} ms ({alone / seconds:.1f}x)")
        rows.append((f"{batch:,}", f"{gigabits} Gbit/s", *cells))
    header = "batch", "link", *(f"{nodes} nodes" for nodes in MODEL_NODES)
    title = "**A model, not a measurement**: step time, and the gain over one node."
    return f"{title}\n\n{table(header, rows)}"


if __name__ == "__main__":
    from mpi4py import MPI

    setup = {"fastmlp": _fastmlp, "ddp": _ddp}[sys.argv[1]]
    timing = time_call(setup, WORKLOAD, int(sys.argv[2]), comm=MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(timing.samples))
    MPI.COMM_WORLD.Barrier()
    if "torch" in sys.modules:
        sys.modules["torch"].distributed.destroy_process_group()
