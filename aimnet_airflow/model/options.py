"""The settings that the imputer and a warehouse run share, checked and matched to a table's columns."""

from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, field_validator

from aimnet_airflow.errors import SettingsError
from aimnet_airflow.model.config import config_for
from aimnet_airflow.names import find_column, suggest


def listed(value: Any) -> Any:
    """A single item stands for a list of one."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


Column = str | int
Columns = Annotated[list[Column], BeforeValidator(listed)]
# Strict, or `true` would pass for 1. Text is read, since an Airflow Variable gives nothing else.
Probability = Annotated[
    float, Field(ge=0, le=1, strict=True), BeforeValidator(lambda v: float(v) if isinstance(v, str) else v)
]
OTHER_COLUMNS = "*"


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)
    naming_columns: ClassVar[tuple[str, ...]] = (
        "columns",
        "exclude",
        "numeric",
        "categorical",
        "extrapolate",
        "min_confidence",
        "tolerance",
        "groups",
    )

    columns: Columns | None = None
    exclude: Columns = []
    numeric: Columns = []
    categorical: Columns = []
    extrapolate: StrictBool | Columns = False
    min_confidence: Probability | dict[Column, Probability] = 0.0
    tolerance: dict[Column, Annotated[float, Field(ge=0, allow_inf_nan=False)]] = {}
    groups: list[list[Column]] = []
    seed: int = Field(0, ge=0)
    config: dict[str, Any] = {}

    @field_validator("config")
    @classmethod
    def _buildable(cls, overrides: dict[str, Any]) -> dict[str, Any]:
        config_for(1, 1, overrides)
        return overrides

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Validate, with one readable message in place of pydantic's report. None means the default."""
        for name in given:
            if name not in cls.model_fields:
                known = f" The settings are: {', '.join(cls.model_fields)}."
                raise SettingsError(f'There is no setting "{name}".{suggest(str(name), cls.model_fields) or known}')
        try:
            return cls.model_validate({name: value for name, value in given.items() if value is not None})
        except pydantic.ValidationError as error:
            faults = error.errors()
            # A union reports once for each of its members, and the one that got furthest is the one meant.
            fault = min(faults, key=lambda fault: fault["type"].endswith(("_type", "_parsing")))
            name, *inner = map(str, fault["loc"])
            place = "".join(f' "{part}"' for part in inner[-1:] if "[" not in part and "-" not in part)
            raise SettingsError(f"`{name}`{place}: {fault['msg'].removeprefix('Value error, ')}.") from None

    def for_columns(self, known: Collection[Any]) -> Self:
        """A copy in which every column is spelt as the table spells it."""

        def spelt(value: Any, setting: str) -> Any:
            if isinstance(value, dict):
                keep = (OTHER_COLUMNS,) if setting == "min_confidence" else ()
                return {k if k in keep else find_column(k, known, setting): v for k, v in value.items()}
            if isinstance(value, list):
                return [spelt(v, setting) if isinstance(v, list) else find_column(v, known, setting) for v in value]
            return find_column(value, known, setting) if isinstance(value, str) else value

        options = self.model_copy(update={name: spelt(getattr(self, name), name) for name in self.naming_columns})
        for first, second in (("columns", "exclude"), ("numeric", "categorical")):
            for name in set(getattr(options, first) or ()) & set(getattr(options, second)):
                raise SettingsError(f'Column "{name}" is in both `{first}` and `{second}`. Remove it from one.')
        return options

    def confidence_needed(self, column: Column) -> float:
        if isinstance(self.min_confidence, dict):
            return self.min_confidence.get(column, self.min_confidence.get(OTHER_COLUMNS, 0.0))
        return self.min_confidence

    def extrapolates(self, column: Column) -> bool:
        return column in self.extrapolate if isinstance(self.extrapolate, list) else self.extrapolate
