"""A digest of the Python that machine code is made from, so that stale code never runs."""

import hashlib
from pathlib import Path

SOURCES = "formulas/*.py", "model/settings.py", "engines/emit/*.py", "engines/kernels/*.py"


def source_digest() -> str:
    package, digest = Path(__file__).parents[2], hashlib.sha256()
    for pattern in SOURCES:
        for path in sorted(package.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()
