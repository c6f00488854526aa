import os

import pytest

from fastmlp.engines import backends

from .helpers import BACKENDS, NATIVE_BACKENDS

os.environ.pop("FASTMLP_BACKEND", None)
os.environ["MPLBACKEND"] = "Agg"


def _available(name):
    if reason := backends.unavailable(name):
        if name == "c" and os.environ.get("FASTMLP_REQUIRE_C") != "1":
            pytest.skip(reason)
        pytest.fail(reason)
    return name


@pytest.fixture(params=BACKENDS)
def backend(request):
    return _available(request.param)


@pytest.fixture(params=NATIVE_BACKENDS)
def native(request):
    return _available(request.param)


@pytest.fixture
def c_backend():
    return _available("c")
