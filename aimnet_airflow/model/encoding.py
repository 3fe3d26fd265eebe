"""Turn a frame into two matrices: category codes and numbers."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from aimnet_airflow.model.arrays import Array, Category, Label
from aimnet_airflow.model.roles import Role
from aimnet_airflow.model.scale import Scale
from aimnet_airflow.model.values import as_codes, as_numbers, as_seconds, categories_of

Part = Literal["value", "trend", "month", "day_of_week", "hour"]
_CALENDAR: tuple[Part, ...] = ("month", "day_of_week", "hour")


@dataclass
class Cells:
    """Encoded rows. An unknown cell is -1 among the codes and NaN among the numbers."""

    codes: Array  # [rows, categorical features]
    numbers: Array  # [rows, numeric features]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> "Cells":
        return Cells(self.codes[rows], self.numbers[rows])

    def feature(self, position: int) -> Array:
        split = self.codes.shape[1]
        return self.codes[:, position] if position < split else self.numbers[:, position - split]

    def known(self) -> Array:
        """[rows, features], categorical features first."""
        return np.hstack([self.codes >= 0, ~np.isnan(self.numbers)])

    def hide(self, hidden: Array) -> "Cells":
        split = self.codes.shape[1]
        return Cells(np.where(hidden[:, :split], -1, self.codes), np.where(hidden[:, split:], np.nan, self.numbers))

    def fingerprints(self) -> Array:
        """A hash of each row."""
        cells = np.hstack([self.codes, np.nan_to_num(self.numbers, nan=np.inf)])
        hashes = pd.util.hash_array(cells.ravel()).reshape(cells.shape)
        return (hashes * np.arange(1, 2 * cells.shape[1], 2, dtype=np.uint64)).sum(1).view(np.int64)


@dataclass
class CategoryFeature:
    column: Label
    part: Part
    categories: list[Category]


@dataclass
class NumberFeature:
    column: Label
    part: Part
    scale: Scale


@dataclass
class Encoding:
    """The features that the columns give. In each list the targets, which the model predicts, come first."""

    categorical: list[CategoryFeature]
    numeric: list[NumberFeature]
    n_category_targets: int
    n_number_targets: int
    groups: list[list[int]]  # positions in `numeric` of numbers that are also embedded together

    @classmethod
    def fit(cls, frame: pd.DataFrame, roles: dict[Label, Role], groups: list[list[Label]]) -> "Encoding":
        categorical, numeric = [], []
        for name, role in roles.items():
            column = frame[name]
            if role.kind == "categorical" and (categories := categories_of(column)):
                categorical.append(CategoryFeature(name, "value", categories))
            if role.kind == "numeric" or role.ordered:
                continuous = role.declared and not pd.api.types.is_integer_dtype(column)
                numeric.append(NumberFeature(name, "value", Scale.fit(as_numbers(column), continuous)))
            if role.kind == "datetime":
                seconds = as_seconds(column)
                numeric.append(NumberFeature(name, "trend", Scale.fit(seconds, continuous=True)))
                for part in _CALENDAR:
                    if len(categories := categories_of(_calendar(seconds, part))) > 1:
                        categorical.append(CategoryFeature(name, part, categories))

        def predicted(feature: CategoryFeature | NumberFeature) -> bool:
            role = roles[feature.column]
            return role.fill and (role.kind == "numeric") == isinstance(feature, NumberFeature)

        # Targets of like size lie side by side, so that they can share one matrix product.
        categorical.sort(key=lambda feature: (not predicted(feature), len(feature.categories)))
        numeric.sort(key=lambda feature: not predicted(feature))
        position = {feature.column: i for i, feature in enumerate(numeric)}
        members = [[position[n] for n in group if n in position] for group in groups or _coordinates(list(position))]
        n_targets = sum(map(predicted, categorical)), sum(map(predicted, numeric))
        return cls(categorical, numeric, *n_targets, [group for group in members if len(group) > 1])

    @cached_property
    def columns(self) -> list[Label]:
        """The source column of each feature."""
        return [feature.column for feature in self.categorical] + [feature.column for feature in self.numeric]

    @cached_property
    def sizes(self) -> Array:
        """Each feature's number of categories; 0 for a number."""
        return np.array([len(feature.categories) for feature in self.categorical] + [0] * len(self.numeric), int)

    @cached_property
    def target_features(self) -> list[int]:
        first_number = len(self.categorical)
        return [*range(self.n_category_targets), *range(first_number, first_number + self.n_number_targets)]

    @cached_property
    def targets(self) -> list[Label]:
        return [self.columns[i] for i in self.target_features]

    @cached_property
    def column_of(self) -> Array:
        """For each feature, a number that it shares with the other features of its column."""
        return pd.factorize(pd.Index(self.columns, dtype=object))[0]

    @cached_property
    def own_features(self) -> Array:
        """[targets, features]: true where the feature would give the target away."""
        return self.column_of[self.target_features, None] == self.column_of

    def encode(self, frame: pd.DataFrame) -> Cells:
        codes = np.empty((len(frame), len(self.categorical)), np.int64)
        numbers = np.empty((len(frame), len(self.numeric)))
        seconds = {}
        for i, number in enumerate(self.numeric):
            if number.part == "trend":
                seconds[number.column] = as_seconds(frame[number.column])
                # Tomorrow is always past the range, and is best taken for the last day seen.
                numbers[:, i] = np.clip(seconds[number.column], number.scale.low, number.scale.high)
            else:
                numbers[:, i] = as_numbers(frame[number.column])
        for i, feature in enumerate(self.categorical):
            name = feature.column
            column = frame[name] if feature.part == "value" else _calendar(seconds[name], feature.part)
            codes[:, i] = as_codes(column, feature.categories)
        return Cells(codes, numbers)

    def standardise(self, cells: Cells, usual: bool = False) -> Array:
        """The numbers. With `usual`, wild ones become unknown."""
        z = np.empty_like(cells.numbers)
        for i, (feature, numbers) in enumerate(zip(self.numeric, cells.numbers.T, strict=True)):
            z[:, i] = feature.scale.standardise(feature.scale.usual(numbers) if usual else numbers)
        return z


def _calendar(seconds: Array, part: Part) -> pd.Series:
    return getattr(pd.Series(pd.to_datetime(seconds, unit="s")).dt, part)


def _coordinates(names: list[Label]) -> list[list[Label]]:
    """Pairs such as `pickup_lat` and `pickup_lng`."""
    pairs: dict[str, list[Label]] = {}
    for name in names:
        rest, found = re.subn(r"(?<![a-z])(latitude|longitude|lat|long|lon|lng)(?![a-z])", "", str(name).lower())
        if found:
            pairs.setdefault(rest, []).append(name)
    return list(pairs.values())
