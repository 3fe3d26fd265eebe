"""A model's file: safetensors that hold its arrays, its JSON, a format version and a checksum. Never pickle."""

import hashlib
import json
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from aimnet_airflow.errors import DamagedModelError, FormatError

FORMAT_VERSION = 1
State = TypeVar("State")


def _checksum(tensors: dict[str, Any]) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(tensors.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.digest()


def to_bytes(state: State, shape: TypeAdapter[State]) -> bytes:
    tensors: dict[str, Any] = {}
    manifest = json.dumps(shape.dump_python(state, context=tensors))
    tensors["manifest"] = np.frombuffer(manifest.encode(), np.uint8)
    tensors["format_version"] = np.array([FORMAT_VERSION])
    return safetensors.numpy.save(tensors | {"checksum": np.frombuffer(_checksum(tensors), np.uint8)})


def from_bytes(data: bytes, shape: TypeAdapter[State]) -> State:
    try:
        tensors = safetensors.numpy.load(data)
        checksum, version = tensors.pop("checksum").tobytes(), int(tensors["format_version"][0])
    except (safetensors.SafetensorError, KeyError, IndexError):
        raise DamagedModelError("This is not a whole AimNet model. Restore it from a backup or train again.") from None
    if version > FORMAT_VERSION:
        raise FormatError(
            f"The model has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade aimnet-airflow."
        )
    if checksum != _checksum(tensors):
        raise DamagedModelError("The model does not match its checksum. Restore it from a backup or train again.")
    return shape.validate_python(json.loads(tensors["manifest"].tobytes()), context=tensors)
