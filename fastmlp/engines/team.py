"""Starting helper threads. kernels/threads.py is what they do.

They are the system's threads, not Python's: they never take the GIL, the interpreter does not
wait for them, and gevent cannot turn them into greenlets.
"""

import ctypes
import sys
from typing import Any

from ..base import system
from ..base.machine import usable_cores
from .kernels.catalogue import SERVE, Backend
from .kernels.records import Address, Seat, Team

_allocate = ctypes.PYFUNCTYPE(Address, ctypes.c_size_t, ctypes.c_size_t)(
    ("PyMem_RawCalloc", ctypes.pythonapi)
)
_new_lock = ctypes.PYFUNCTYPE(Address)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, Address, ctypes.c_longlong, ctypes.c_int)(
    ("PyThread_acquire_lock_timed", ctypes.pythonapi)
)
_start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, Address, Address)(
    ("PyThread_start_new_thread", ctypes.pythonapi)
)

_teams: dict[tuple[Backend, int], list[Team]] = {}  # by backend and size
system.after_fork(_teams.clear)


def _lasting(record: Any) -> Any:
    """Never freed, since a helper may still be polling while the interpreter shuts down."""
    return record.from_address(_allocate(1, ctypes.sizeof(record)))


def _new_team(backend: Backend, size: int) -> Team:
    serve = backend.address(SERVE)
    team, seats = _lasting(Team), _lasting(Seat * size)
    team.seats = ctypes.addressof(seats)
    team.size = size
    team.arrivals = size - 1  # as after a job: all but the leader have arrived from stage 0
    team.acquire = system.address_of(_acquire)
    team.release = system.address_of(ctypes.pythonapi.PyThread_release_lock)
    team.give_way = system.address_of(system.GIVE_WAY)
    team.clock = system.address_of(system.CLOCK)
    if sys.platform == "linux":
        team.current_core = system.address_of(system.C_LIBRARY.sched_getcpu)
        team.get_affinity = system.address_of(system.C_LIBRARY.sched_getaffinity)
        team.set_affinity = system.address_of(system.C_LIBRARY.sched_setaffinity)
    for index, seat in enumerate(seats):
        seat.core = -1
        seat.team = ctypes.addressof(team)
        seat.index = index
        seat.ticket = 1
    for seat in seats[1:]:
        seat.lock = _new_lock()
        _acquire(seat.lock, 0, 0)  # held from the start, so that a helper can sleep on it
        _start_thread(serve, ctypes.addressof(seat))  # if that fails, the leader does its work
    return team


def free_team(backend: Backend, size: int) -> int:
    """A team's address, or 0. There are only as many as the cores can hold; others run alone."""
    teams = _teams.setdefault((backend, size), [])
    for team in teams:
        if not team.busy:
            return ctypes.addressof(team)
    if len(teams) >= max(1, usable_cores() // size):
        return 0
    teams.append(_new_team(backend, size))
    return ctypes.addressof(teams[-1])
