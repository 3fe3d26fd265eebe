"""The array type of everything that a model stores."""

from typing import Annotated, Any

from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo


def _put(array: NDArray[Any], info: SerializationInfo[dict[str, Any]]) -> str:
    key = str(len(info.context))
    info.context[key] = array.copy(order="C")
    return key


def _get(key: str, info: ValidationInfo[dict[str, Any]]) -> Any:
    return info.context[key]


# In a model's JSON an array is only a key; its numbers travel beside the JSON, in the context.
Array = Annotated[NDArray[Any], PlainValidator(_get), PlainSerializer(_put)]
Label = str | int
Category = str | bool | int | float
