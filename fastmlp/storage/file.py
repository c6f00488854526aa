"""A `State` in one safetensors file, with a version and a checksum."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ..base.machine import require_memory
from .state import State

FORMAT_VERSION = 1


def to_json(header: Any) -> str:
    return json.dumps(header, sort_keys=True, default=np.generic.item)


def _checksum(header: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.data)
    return digest.hexdigest()


def write(path: str | os.PathLike[str], state: State) -> None:
    """The old file stays whole until the new one is on the disk."""
    # safetensors writes wrong values for an array that is not contiguous.
    arrays = {name: np.ascontiguousarray(array) for name, array in state.arrays.items()}
    header = to_json(state.header)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "fastmlp": header,
        "sha256": _checksum(header, arrays),
    }
    path = Path(path).resolve()
    draft = path.with_name(f".{path.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(safetensors.numpy.save(arrays, metadata))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> State:
    with open(path, "rb") as file:  # for the usual errors on a missing file or a folder
        require_memory(2 * os.fstat(file.fileno()).st_size, f"opening {path}")
    try:
        with safetensors.safe_open(path, "numpy") as opened:
            metadata = opened.metadata() or {}
            if "fastmlp" not in metadata:
                raise ValueError("it has no fastmlp header")
            if (version := metadata.get("format_version")) != str(FORMAT_VERSION):
                raise ValueError(f"its format version is {version}; a newer fastmlp may read it")
            arrays = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
        if metadata.get("sha256") != _checksum(metadata["fastmlp"], arrays):
            raise ValueError("it is damaged: the checksum does not match")
        return State(json.loads(metadata["fastmlp"]), arrays)
    except (
        safetensors.SafetensorError,
        ValueError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise ValueError(f"cannot load {path} as a fastmlp model: {error}") from None
