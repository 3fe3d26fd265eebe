"""The types that the whole model shares."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Label = str | int
Category = str | bool | int | float
