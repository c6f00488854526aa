"""Helper threads. They live in native code, and sleep there on CPython's own locks."""

import ctypes
import os
import threading

from ...base.machine import usable_cores
from ..kernels import records
from ..kernels.target import Kernels
from .plan import Plan

SPINS = 1000  # some 15 µs of pauses
PATIENCE = 5000  # some 200 µs of polling: longer than Python takes between two steps or epochs

_python = ctypes.PyDLL(None)
_python.PyThread_allocate_lock.restype = _python.PyMem_RawCalloc.restype = ctypes.c_void_p


def _address(function: object) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value  # type: ignore[arg-type]


class Team:
    def __init__(self, kernels: Kernels, size: int) -> None:
        self.busy = threading.Lock()
        # Never freed, since a helper may still be polling while the interpreter shuts down.
        record_bytes = ctypes.sizeof(records.Team)
        self.address = _python.PyMem_RawCalloc(
            ctypes.c_size_t(1), ctypes.c_size_t(record_bytes + 8 * size)
        )
        team = records.Team.from_address(self.address)
        team.locks = self.address + record_bytes
        team.acquire = _address(_python.PyThread_acquire_lock)
        team.release = _address(_python.PyThread_release_lock)
        team.give_way = _address(_python.sched_yield)
        self.record = team
        team.spins = SPINS if size <= usable_cores() else 0  # or the awaited thread needs this core
        locks = (ctypes.c_void_p * size).from_address(team.locks)
        for index in range(1, size):
            locks[index] = _python.PyThread_allocate_lock()
            _python.PyThread_acquire_lock(ctypes.c_void_p(locks[index]), 1)
            arguments = self.address, index
            threading.Thread(
                None, kernels.serve, f"fastmlp-{index}", arguments, daemon=True
            ).start()


_teams: dict[tuple[str, int], list[Team]] = {}
os.register_at_fork(after_in_child=_teams.clear)  # a child has none of its parent's threads


def _free_team(kernels: Kernels, size: int) -> Team:
    """There are only as many teams as the cores can hold; further callers wait their turn."""
    teams = _teams.setdefault((kernels.name + kernels.target.name, size), [])
    for team in teams:
        if not team.busy.locked():
            return team
    if len(teams) < max(1, usable_cores() // size):
        teams.append(Team(kernels, size))
    return teams[-1]


def run_on_team(kernels: Kernels, plan: Plan) -> int:
    team = _free_team(kernels, plan.threads)
    with team.busy:
        plan.job.team = team.address
        # After other calls the helpers sleep at once, since another library's threads may be next.
        team.record.patience = PATIENCE if team.record.spins and plan.task.goal == "train" else 0
        return kernels.run(plan.address)
