"""What a run has found and decided so far. It is stored with the run, so each step may run on another machine."""

from typing import Literal

from pydantic import BaseModel

from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.scores import Score
from aimnet_airflow.settings import Settings
from aimnet_airflow.warehouse.base import Description, Table


class Check(BaseModel):
    """One expectation's outcome. It holds counts, and no value from the table."""

    type: str
    columns: list[str]
    severity: str
    # A not-null expectation on a column being filled is "deferred" on the source, and "withheld" on the result.
    outcome: Literal["passed", "failed", "error", "deferred", "withheld"]
    unexpected: int | None = None
    note: str = ""

    @property
    def blocks(self) -> bool:
        return self.severity == "critical" and self.outcome in ("failed", "error")

    def __str__(self) -> str:
        subject = " on " + ", ".join(f'"{name}"' for name in self.columns) if self.columns else ""
        rows = f" in {self.unexpected:,} row{'s' * (self.unexpected != 1)}" if self.unexpected else ""
        verb = {
            "error": "could not be evaluated",
            "deferred": f"found gaps to fill{rows}",
            "withheld": f"found withheld cells{rows}",
        }.get(self.outcome, self.outcome + rows)
        return f"{self.type}{subject} {verb}{f' ({self.note})' if self.note else ''}"


class ColumnReport(BaseModel):
    role: str = ""
    reason: str = ""
    gaps: int = 0
    filled: int = 0
    withheld: dict[str, int] = {}
    companions: dict[str, str] = {}  # "status", "confidence", "low", "high": their names in the shadow
    score: Score | None = None
    tolerance: float | None = None
    unknown_rate: float = 0  # of its values, the share that the model cannot read: new categories, NaN, infinity
    absent_by: list[str] = []  # the columns in whose groups it is never present
    confident_gaps: list[int] = []  # the gaps with a confidence at or above each of THRESHOLDS


class ModelChoice(BaseModel):
    action: Literal["trained", "loaded"]
    reason: str
    version: int


class Record(BaseModel):
    settings: Settings
    source: Description
    shadow: Table
    rows: int = 0
    backfill: bool = False
    columns: dict[str, ColumnReport] = {}
    flag_columns: list[str] = []  # those of `only_where`, in the order of the snapshot's flags
    validation: list[Check] | None = None
    model: ModelChoice | None = None
    filling: list[str] = []  # the columns that have estimates in this run
    gap_rows: int = 0
    shards: int = 1
    audit: list[Check] = []
    seconds: dict[str, float] = {}

    def extrapolates(self, column: Label) -> bool:
        """`only_where` states the rule outright, so no group is inferred for its columns."""
        return column in self.flag_columns or self.settings.extrapolates(column)

    @property
    def key(self) -> list[str]:
        return list(map(str, self.settings.key)) or self.source.primary_key
