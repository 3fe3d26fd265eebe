"""Between a model's objects and its manifest, as `layout.py` declares them."""

from typing import Any

import numpy as np

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.format.container import FORMAT_VERSION, pack, unpack
from aimnet_airflow.model.format.layout import RECORDS
from aimnet_airflow.model.format.migrations import MIGRATIONS
from aimnet_airflow.model.state import State

_NAMES = {record.cls: name for name, record in RECORDS.items()}


def to_bytes(state: State) -> bytes:
    arrays: dict[str, Array] = {}
    return pack(_encode(state, arrays), arrays)


def from_bytes(data: bytes) -> State:
    version, manifest, arrays = unpack(data)
    for old in range(version, FORMAT_VERSION):
        manifest = MIGRATIONS[old](manifest, arrays)
    return _decode(manifest, arrays)


def _encode(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[key := str(len(arrays))] = value.copy(order="C")
        return {"array": key}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, dict):  # as pairs, because JSON would turn an integer key into text
        return {"pairs": [[key, _encode(item, arrays)] for key, item in value.items()]}
    if name := _NAMES.get(type(value)):
        return {"record": name} | {
            stored: _encode(getattr(value, attribute), arrays) for stored, attribute in RECORDS[name].fields.items()
        }
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, arrays: dict[str, Array]) -> Any:
    match value:
        case list():
            return [_decode(item, arrays) if isinstance(item, list | dict) else item for item in value]
        case {"record": name}:
            record = RECORDS[name]
            return record.cls(
                **{attribute: _decode(value[stored], arrays) for stored, attribute in record.fields.items()}
            )
        case {"array": key}:
            return arrays[key]
        case {"pairs": pairs}:
            return {key: _decode(item, arrays) for key, item in pairs}
    return value
