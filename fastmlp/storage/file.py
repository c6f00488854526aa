"""A `State` in one safetensors file, with a version and a checksum.

The safetensors library copies the arrays in Rust, which ends the process when memory runs out. So
its layout is written here: the length of a JSON table, the table, and then each array's bytes.
"""

import contextlib
import errno
import hashlib
import json
import math
import os
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from ..base.machine import require_memory
from ..data.dataset import windows
from ..training.description import to_json
from .migrations import State, migrated, require_known

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

LENGTH_BYTES = 8
DTYPES: dict[str, np.dtype] = {"F32": np.dtype("<f4"), "F64": np.dtype("<f8")}


def _blocks(array: np.ndarray) -> Iterator[memoryview]:
    """Its bytes in row-major order. A strided array is copied a window at a time."""
    for rows in windows(len(array), math.prod(array.shape[1:])):
        yield np.ascontiguousarray(array[rows], array.dtype.newbyteorder("<")).data


def checksum(header: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        for block in _blocks(array):
            digest.update(block)
    return digest.hexdigest()


def _write_to(file: BinaryIO, state: State) -> None:
    header = to_json(state.header)
    table: dict[str, Any] = {
        "__metadata__": {
            "format_version": str(state.header["version"]),
            "fastmlp": header,
            "sha256": checksum(header, state.arrays),
        }
    }
    # The wider type goes first, so that each array is aligned for readers that map the file.
    arrays = sorted(state.arrays.items(), key=lambda item: (-item[1].itemsize, item[0]))
    offset = 0
    for name, array in arrays:
        table[name] = {
            "dtype": f"F{8 * array.itemsize}",
            "shape": array.shape,
            "data_offsets": [offset, offset + array.nbytes],
        }
        offset += array.nbytes
    text = json.dumps(table, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(LENGTH_BYTES, "little") + text)
    for _, array in arrays:
        file.writelines(_blocks(array))


def destination(path: Path) -> tuple[str, str]:
    """The file that writing to `path` replaces, which a link only points to, and its folder."""
    name = os.fsdecode(path)
    if os.path.islink(name):
        name = os.path.realpath(name)
    return name, os.path.dirname(name) or os.curdir


def write(path: Path, state: State) -> None:
    """The old file stays whole until the new one is on the disk."""
    name, folder = destination(path)
    draft = os.path.join(folder, f".fastmlp-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if os.path.exists(name):
                os.chmod(draft, stat.S_IMODE(os.stat(name).st_mode))
            _write_to(file, state)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, name)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
    _sync_folder(folder)


def _sync_folder(folder: str) -> None:
    """Until this is done, a power cut can undo the renaming."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # a folder that may only be written to, or any on Windows
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # the file system has no such step
            raise
    finally:
        os.close(descriptor)


def _read_from(file: BinaryIO, size: int) -> State:
    length = int.from_bytes(file.read(LENGTH_BYTES), "little")
    data_bytes = size - LENGTH_BYTES - length
    if data_bytes < 0:
        raise ValueError("it is cut short, or not a safetensors file")
    table = json.loads(file.read(length).decode())
    metadata = table.pop("__metadata__", {})
    if "fastmlp" not in metadata:
        raise ValueError("it has no fastmlp header")
    require_known(metadata.get("format_version"))

    arrays = {}
    offset = 0
    for name, entry in sorted(table.items(), key=lambda item: item[1]["data_offsets"]):
        dtype, count = DTYPES[entry["dtype"]], math.prod(entry["shape"])
        end = offset + count * dtype.itemsize
        if entry["data_offsets"] != [offset, end] or not offset < end <= data_bytes:
            raise ValueError(f"it is cut short or damaged: {name} does not lie where it should")
        arrays[name] = np.fromfile(file, dtype, count).reshape(entry["shape"])
        offset = end
    if offset != data_bytes or metadata.get("sha256") != checksum(metadata["fastmlp"], arrays):
        raise ValueError("it is damaged: the checksum does not match")
    return migrated(State(json.loads(metadata["fastmlp"]), arrays))


def read(path: Path) -> State:
    """In today's format, whichever release wrote it."""
    name = os.fsdecode(path)
    with open(name, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        require_memory(size, f"opening {name}")
        try:
            return _read_from(file, size)
        except ValueError as error:
            cause = str(error)
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = f"its header is malformed ({error!r})"
    raise ValueError(f"cannot load {name} as a fastmlp model: {cause}")
