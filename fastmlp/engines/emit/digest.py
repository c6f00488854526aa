"""A digest of the Python that machine code is made from, so that stale code never runs."""

import hashlib
from pathlib import Path


def source_digest(*patterns: str) -> str:
    package, digest = Path(__file__).parents[2], hashlib.sha256()
    for pattern in ("engines/kernels/records.py", "formulas/*.py", *patterns):
        for path in sorted(package.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()
