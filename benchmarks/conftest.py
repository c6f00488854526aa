"""Adds µs a step, the ratio to the best peer and the share of peak to pytest-benchmark's report."""

from typing import Any

import pytest

from fastmlp.base.machine import default_threads
from fastmlp.bench.peak import peak_flops

from .contenders import PEERS, fastest
from .tables import standard_table

TIMINGS: dict[str, dict[str, list[Any]]] = {}  # workload → contender → a timing for each core count


@pytest.fixture
def timings() -> dict[str, dict[str, list[Any]]]:
    return TIMINGS


def pytest_terminal_summary(terminalreporter: Any) -> None:
    names = [name for name, each in TIMINGS.items() if "numba" in each and set(PEERS) & set(each)]
    if names:
        columns = {
            who: [fastest(TIMINGS[name].get(who, [])) for name in names]
            for who in TIMINGS[names[0]]
        }
        terminalreporter.section("µs a step")
        terminalreporter.write_line(standard_table(names, columns, peak_flops(default_threads())))
