"""`AimNetImputer`: the model behind scikit-learn's habits, on pandas frames."""

import inspect
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from aimnet_airflow.errors import SettingsError
from aimnet_airflow.model import storage
from aimnet_airflow.model.applicability import Gate, find_gates
from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.config import PAPER, config_for
from aimnet_airflow.model.encoding import Encoding
from aimnet_airflow.model.explanation import Explanation, explain
from aimnet_airflow.model.filling import Imputation, fill
from aimnet_airflow.model.fitted import Model
from aimnet_airflow.model.options import Options
from aimnet_airflow.model.roles import Role, assign_roles
from aimnet_airflow.model.runtime import one_thread
from aimnet_airflow.model.sampling import training_rows
from aimnet_airflow.model.training import Progress
from aimnet_airflow.names import suggest

Names = Label | Iterable[Label]


@dataclass
class _State:
    """All that is saved. Mappings are lists of pairs, because JSON would turn an integer label into text."""

    options: Options
    roles: list[tuple[Label, Role]]
    gates: list[tuple[Label, list[Gate]]]
    model: Model | None  # None if no column can be learnt


@cache
def _shape() -> TypeAdapter[_State]:
    return TypeAdapter(_State)


class AimNetImputer:
    """Fills a frame's gaps from the rest of each row, and says how sure it is.

    :param seed: The same seed and data give the same model.
    :param columns: What to fill; by default, every column that is safe to fill.
    :param numeric: Columns to read as quantities, whatever they look like.
    :param categorical: Columns to read as categories.
    :param extrapolate: Fill gaps also in groups where the column never has a value: True, or these columns.
    :param exclude: Columns that are neither filled nor used.
    :param min_confidence: Withhold estimates below this: one number, or one for each column.
    :param tolerance: For each numeric column, how near the truth an estimate counts as right.
    :param groups: Lists of numeric columns to embed together. Latitude and longitude are found by name.
    :param config: Overrides of the network's shape and budget; see `aimnet_airflow.model.config.Config`.
    """

    def __init__(
        self,
        seed: int = 0,
        columns: Names | None = None,
        numeric: Names | None = None,
        categorical: Names | None = None,
        extrapolate: bool | Names = False,
        exclude: Names | None = None,
        min_confidence: float | Mapping[Label, float] | None = None,
        tolerance: Mapping[Label, float] | None = None,
        groups: Sequence[Sequence[Label]] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.seed = seed
        self.columns = columns
        self.numeric = numeric
        self.categorical = categorical
        self.extrapolate = extrapolate
        self.exclude = exclude
        self.min_confidence = min_confidence
        self.tolerance = tolerance
        self.groups = groups
        self.config = config

    @classmethod
    def paper(cls, *args: Any, config: Mapping[str, Any] | None = None, **params: Any) -> Self:
        """AimNet as published. It takes the constructor's arguments."""
        return cls(*args, **params).set_params(config=PAPER | dict(config or {}))

    def fit(
        self,
        frame: pd.DataFrame,
        y: object = None,
        *,
        roles: dict[Label, Role] | None = None,
        progress: Progress = None,
    ) -> Self:
        """Learn every eligible column, with or without gaps. `roles` replaces the guesses, for who knows more."""
        frame = _as_frame(frame)
        options = self._options(list(frame.columns))
        frame = frame.iloc[training_rows(frame, options.seed)]
        roles = roles or assign_roles(frame, options)
        config = config_for(len(frame), sum(role.kind != "unused" for role in roles.values()), options.config)
        with one_thread():
            encoding = Encoding.fit(frame, roles, options.groups)
            for feature in encoding.numeric:
                feature.scale.tolerance = options.tolerance.get(feature.column, feature.scale.tolerance)
            model = None
            if encoding.targets:
                model = Model.fit(encoding.encode(frame), encoding, config, options.seed, progress)
            gates = find_gates(frame, roles, encoding.targets)
        self._state = _State(options, list(roles.items()), list(gates.items()), model)
        return self

    def impute(self, frame: pd.DataFrame) -> Imputation:
        """The filled frame, with each gap's status, confidence and interval."""
        frame, state = _as_frame(frame), self._fitted
        for name, role in state.roles:
            if name not in frame.columns and (role.kind != "unused" or name in self._gate_columns):
                raise SettingsError(
                    f'The model was fitted with a column "{name}", which this frame lacks.'
                    f"{suggest(str(name), frame.columns) or ' Add it, even if empty, or fit again.'}"
                )
        with one_thread():
            return fill(frame, state.model, self.roles_, self.gates_, self._options(list(self.roles_)))

    def transform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The filled frame: same index, columns and dtypes. Withheld gaps stay gaps."""
        return self.impute(frame).values

    def fit_transform(self, frame: pd.DataFrame, y: object = None) -> pd.DataFrame:
        return self.fit(frame).transform(frame)

    def explain(self, frame: pd.DataFrame, row_label: Hashable, column: Label) -> Explanation:
        """One cell's estimate, its runners-up and the columns behind it. An observed cell is taken for a gap."""
        frame, model = _as_frame(frame), self.model_
        if model is None or column not in model.paths.encoding.targets:
            if role := self.roles_.get(column):
                raise SettingsError(f'Column "{column}" is not filled ({role.reason}), so there is nothing to explain.')
            raise SettingsError(f'The model has no column "{column}".{suggest(str(column), self.roles_)}')
        row = frame.loc[[row_label]] if row_label in frame.index else frame.iloc[:0]
        if len(row) != 1:
            raise SettingsError(f"`row_label` must name one row of the frame, and names {len(row)}.")
        status = self.impute(row).status[column].iloc[0]
        with one_thread():
            return explain(model, row, model.paths.encoding.targets.index(column), None if pd.isna(status) else status)

    def find_gates(self, frame: pd.DataFrame) -> None:
        """Judge on these rows, in place of the training rows, where each column applies."""
        targets = self.model_.paths.encoding.targets if self.model_ else []
        self._fitted.gates = list(find_gates(frame, self.roles_, targets).items())

    def unseen_rates(self, frame: pd.DataFrame) -> dict[Label, float]:
        """For each column in use, the share of its values that give no context: new categories, NaN, infinity."""
        if self.model_ is None:
            return {}
        encoding = self.model_.paths.encoding
        known = pd.DataFrame(encoding.encode(frame).known().sum(0), encoding.columns).groupby(level=0, sort=False)
        return {name: float(1 - n / frame[name].count()) for name, n in known.max()[0].items() if frame[name].count()}

    def to_bytes(self) -> bytes:
        state = self._fitted
        state.options = self._options(list(self.roles_))
        return storage.to_bytes(state, _shape())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        state = storage.from_bytes(data, _shape())
        imputer = cls(**state.options.model_dump())
        imputer._state = state
        return imputer

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file. It holds values from the table, so guard it as you would the table."""
        Path(path).write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        return cls.from_bytes(Path(path).read_bytes())

    @property
    def roles_(self) -> dict[Label, Role]:
        """How each column is treated, and why."""
        return dict(self._fitted.roles)

    @property
    def gates_(self) -> dict[Label, list[Gate]]:
        """For each column, the groups of rows in which it was never present."""
        return dict(self._fitted.gates)

    @property
    def model_(self) -> Model | None:
        return self._fitted.model

    @property
    def scores_(self) -> pd.DataFrame:
        """Each learnt column's quality on held-out cells, beside that of its mean or mode."""
        scores = [asdict(score) for score in self.model_.scores] if self.model_ else []
        index = self.model_.paths.encoding.targets if self.model_ else []
        table = pd.DataFrame(scores, index, ["metric", "model", "baseline", "cells", "informative"])
        return table.loc[[name for name in self.roles_ if name in index]]

    @property
    def tolerance_(self) -> dict[Label, float]:
        """For each numeric column, the distance that its confidence refers to."""
        encoding = self.model_.paths.encoding if self.model_ else None
        features = encoding.numeric[: encoding.n_number_targets] if encoding else []
        return {feature.column: feature.scale.tolerance for feature in features}

    @property
    def attention_(self) -> pd.DataFrame:
        """The weight that each target (rows) gives each context column (columns)."""
        weights = self.model_.paths.attention() if self.model_ else pd.DataFrame()
        return weights.loc[tuple([name for name in self.roles_ if name in axis] for axis in weights.axes)]

    @property
    def _gate_columns(self) -> set[Label]:
        return {gate.by for gates in self.gates_.values() for gate in gates}

    @property
    def _fitted(self) -> _State:
        if not self.__sklearn_is_fitted__():
            raise AttributeError("This AimNetImputer is not fitted yet. Call fit() or AimNetImputer.load() first.")
        return self._state

    def _options(self, columns: list[Label]) -> Options:
        return Options.parse(self.get_params()).for_columns(columns)

    # scikit-learn's estimator protocol, spelt out so that we need not depend on it.

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(AimNetImputer).parameters}

    def set_params(self, **params: Any) -> Self:
        for name, value in params.items():
            if name not in self.get_params():
                raise SettingsError(f'AimNetImputer has no parameter "{name}".{suggest(name, self.get_params())}')
            setattr(self, name, value)
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        """The output is always a pandas frame."""
        return self

    def get_feature_names_out(self, input_features: object = None) -> Any:
        return np.array(list(self.roles_), object)

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        inputs = InputTags(allow_nan=True, categorical=True, string=True)
        return Tags(None, TargetTags(required=False), TransformerTags(), input_tags=inputs)


def _as_frame(data: Any) -> pd.DataFrame:
    frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    for name in frame.columns[frame.columns.duplicated()]:
        raise SettingsError(f'The frame has two columns called "{name}". Rename one.')
    if not all(isinstance(name, str | int) for name in frame.columns):
        raise SettingsError("Column labels must be text or integers. Rename them, as by `frame.rename(columns=str)`.")
    return frame
