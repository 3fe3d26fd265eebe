"""A run's expectations: the user's or a default few, as plain data."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aimnet_airflow.errors import SettingsError
from aimnet_airflow.names import find_column, mentions
from aimnet_airflow.settings import plain_expectations
from aimnet_airflow.state.record import Check, Record

_COLUMN_ARGUMENTS = ("column", "column_A", "column_B")
CUSTOM_SQL = "unexpected_rows_expectation"


@dataclass
class Expectation:
    type: str
    kwargs: dict[str, Any]
    severity: str
    where: str | None = None  # a SQL condition: only these rows are checked

    @property
    def columns(self) -> list[str]:
        """The columns that it is about."""
        names = [self.kwargs[name] for name in _COLUMN_ARGUMENTS if name in self.kwargs]
        return names if self.about_shape else names + list(self.kwargs.get("column_list") or ())

    def check(self, outcome: str, **found: Any) -> Check:
        facts = {"type": self.type, "columns": list(map(str, self.columns)), "severity": self.severity}
        return Check.model_validate(facts | {"outcome": outcome} | found)

    def mentions(self, names: list[str]) -> list[str]:
        """Its columns, and those that its row condition or query names."""
        text = " ".join(str(self.kwargs.get(name, "")) for name in ("row_condition", "unexpected_rows_query"))
        text += f" {self.where or ''}"
        return [n for n in names if n in self.columns or mentions(text, n)]

    @property
    def about_gaps(self) -> bool:
        return self.type in (
            "expect_column_values_to_not_be_null",
            "expect_column_proportion_of_non_null_values_to_be_between",
        )

    @property
    def needs_all_rows(self) -> bool:
        """It speaks of a total, a count or a distribution, which an incremental run's few rows do not show."""
        by_row = re.match(
            r"expect_(column_(values?|pair)_|multicolumn|compound|select_column|table_column|column_to)", self.type
        )
        return not by_row and self.type != CUSTOM_SQL

    @property
    def about_shape(self) -> bool:
        """Filling cannot change its outcome."""
        return self.type.startswith("expect_table_") or self.type.endswith(("_to_exist", "_of_type", "_in_type_list"))


def suite_of(record: Record) -> list[Expectation]:
    given = record.settings.expectations
    entries = _default(record) if given is None else [e for entry in given for e in _read(entry)]
    if key := record.settings.key:
        # Slices are matched by the key, so it is checked whatever else is.
        entries += [_entry("column_values_to_not_be_null", "critical", column=name) for name in key]
        unique = _entry("compound_columns_to_be_unique", "critical", column_list=key)
        entries.append(unique if len(key) > 1 else _entry("column_values_to_be_unique", "critical", column=key[0]))
    suite: list[Expectation] = []
    for entry in entries:
        expectation = Expectation(
            _snake_case(str(entry["type"])), dict(entry["kwargs"]), entry["severity"], entry.get("where")
        )
        for name in set(_COLUMN_ARGUMENTS) & set(expectation.kwargs):
            expectation.kwargs[name] = _spelt(expectation.kwargs[name], record)
        if isinstance(listed := expectation.kwargs.get("column_list"), list) and not expectation.about_shape:
            expectation.kwargs["column_list"] = [_spelt(name, record) for name in listed]
        if (
            isinstance(values := expectation.kwargs.get("value_set"), list)
            and expectation.kwargs.get("column") in record.source.names
        ):
            textual = record.source.column(expectation.kwargs["column"]).family == "text"
            # YAML makes a number of 200, which PostgreSQL would refuse to compare with text.
            expectation.kwargs["value_set"] = [str(v) if textual and type(v) is int else v for v in values]
        if expectation not in suite:
            suite.append(expectation)
    return suite


def checkable(record: Record) -> tuple[list[Expectation], list[Check]]:
    """The expectations that this run's rows can answer, and an outcome for each of the others."""
    suite = suite_of(record)
    # A changed row may repeat an unchanged one. For the key, counting the rows has ruled that out.
    unknown = [e for e in suite if e.needs_all_rows or (e.type.endswith("_to_be_unique") and e.columns != record.key)]
    skipped = [] if record.scope != "changes" else unknown if record.rows else suite
    return [e for e in suite if e not in skipped], [e.check("skipped", note="an incremental run") for e in skipped]


def _spelt(name: Any, record: Record) -> Any:
    with suppress(SettingsError):  # An unknown column is that expectation's error, at its own severity.
        return find_column(name, record.source.names, "expectations")
    return name


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def _entry(name: str, severity: str, **kwargs: Any) -> dict[str, Any]:
    return {"type": f"expect_{name}", "kwargs": kwargs, "severity": severity}


def _default(record: Record) -> list[dict[str, Any]]:
    """What can be said of any table without guessing at its meaning."""
    entries = [_entry("table_row_count_to_be_between", "warning", min_value=1)]
    # SQLite lets a primary key be NULL, and `missing_values` can make it so anywhere.
    entries += [_entry("column_values_to_not_be_null", "critical", column=name) for name in record.source.primary_key]
    named = record.settings.columns or ()
    return entries + [_entry("column_values_to_not_be_null", "warning", column=name) for name in named]


def _read(entry: Any) -> list[dict[str, Any]]:
    if not isinstance(entry, str):
        return [entry]
    try:
        entries = plain_expectations(json.loads(Path(entry).read_bytes()))
    except OSError as error:
        raise SettingsError(f"`expectations`: cannot read {entry}: {error.strerror}.") from None
    except ValueError as error:
        raise SettingsError(f"`expectations`: {entry} is not a suite's JSON: {error}.") from None
    if any(isinstance(inner, str) for inner in entries):
        raise SettingsError(f"`expectations`: {entry} is not a suite's JSON: each expectation needs a `type`.")
    return entries
