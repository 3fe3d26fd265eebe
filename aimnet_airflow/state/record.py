"""What a run has found and decided so far. It is stored with the run, so each step may run on another machine."""

from typing import Literal

from pydantic import BaseModel

from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.calibration.scores import Score
from aimnet_airflow.model.errors.quality import Quality
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.settings import DATA_RULES, Settings
from aimnet_airflow.warehouse.base import Description, Table


class Check(BaseModel):
    """One expectation's outcome. It holds counts, and no value from the table."""

    type: str
    columns: list[str]
    severity: str
    # What filling or repair will cure is "deferred" on the source. Gaps kept on purpose are "withheld" on the result.
    outcome: Literal["passed", "failed", "error", "deferred", "withheld", "skipped"]
    unexpected: int | None = None
    note: str = ""

    @property
    def blocks(self) -> bool:
        return self.severity == "critical" and self.outcome in ("failed", "error")

    def __str__(self) -> str:
        subject = " on " + ", ".join(f'"{name}"' for name in self.columns) if self.columns else ""
        rows = f" in {self.unexpected:,} row{'s' * (self.unexpected != 1)}" if self.unexpected else ""
        verb = {
            "passed": f"passed, though not{rows}" if rows else "passed",
            "error": "could not be evaluated",
            "deferred": f"found cells to fill or repair{rows}",
            "withheld": f"found withheld cells{rows}",
        }.get(self.outcome, self.outcome + rows)
        return f"{self.type}{subject} {verb}{f' ({self.note})' if self.note else ''}"


class Finding(BaseModel):
    """What an alert rule found in one run."""

    rule: str
    column: str | None = None
    subject: str = ""  # tells apart a rule's alerts on one column
    severity: str = "warning"
    message: str

    @property
    def identity(self) -> tuple[str, str | None, str]:
        return self.rule, self.column, self.subject

    @property
    def about_data(self) -> bool:
        return self.rule in DATA_RULES

    @property
    def changes_column(self) -> bool:
        """The column no longer behaves as a stored model learnt, which would be as confident about it as ever."""
        return self.about_data and self.rule not in ("row_count", "null_share")


class NullEvidence(BaseModel):
    """Why some of a column's NULLs are not filled. It holds no value from the table."""

    verdict: Literal["fact", "doubtful"]
    evidence: str


class ColumnReport(BaseModel):
    role: str = ""
    reason: str = ""
    gaps: int = 0
    filled: int = 0
    repaired: int = 0
    withheld: dict[str, int] = {}
    companions: dict[
        str, str
    ] = {}  # "status", "confidence", "low", "high", "tolerance", "original": their names in the shadow
    score: Score | None = None
    quality: Quality | None = None  # on today's observed cells, in rows that the model did not learn from
    tolerance: float | None = None  # the widest, where it differs by row
    right_within: str | None = None  # the tolerance in words
    expected_right: float | None = None  # the share of the filled cells, by their confidence
    nulls: list[NullEvidence] = []
    markers: list[str] = []  # such as "-999"; one that is not a usual marker is not spelt out
    bias: str | None = None  # how filling has moved its shares or total
    unknown_rate: float = 0  # of its values, the share that the model cannot read: new categories, NaN, infinity
    absent_by: list[str] = []  # the columns that decide where it is never present
    confident_gaps: list[int] = []  # the gaps with a confidence at or above each of THRESHOLDS


class ModelChoice(BaseModel):
    action: Literal["trained", "loaded", "skipped"]
    reason: str
    version: int | None = None
    promote: bool = False  # it becomes the current version when the run publishes

    def __str__(self) -> str:
        chosen = f"{self.action.capitalize()} model version {self.version}" if self.version else "No model"
        return f"{chosen}: {self.reason}"


class Record(BaseModel):
    settings: Settings
    source: Description
    shadow: Table
    rows: int = 0
    removed: int = 0  # with a key: the shadow's rows that the run covers and the source no longer has there
    covered: dict[int, int | None] | None = (
        None  # without: a slice's rows in the shadow by run; None for a run under way
    )
    scope: Literal["whole", "slice", "changes"] = "whole"
    backfill: bool = False
    columns: dict[str, ColumnReport] = {}
    flag_columns: list[str] = []  # those of `only_where`, in the order of the snapshot's flags
    validation: list[Check] | None = None
    findings: list[Finding] | None = None
    model: ModelChoice | None = None
    filling: list[str] = []  # the columns that have estimates in this run
    repairing: list[str] = []
    withheld: dict[str, str] = {}  # columns that get no estimates in this run, and their gaps' status
    rules: list[str] = []  # the row rules that filled rows obey, in words
    gap_rows: int = 0
    shards: int = 1
    audit: list[Check] = []
    seconds: dict[str, float] = {}

    @property
    def options(self) -> Settings:
        """The settings as the model takes them. `only_where` states a column's rule outright, so none is inferred."""
        nulls = dict.fromkeys(self.flag_columns, "gap") | self.settings.nulls
        return self.settings.model_copy(update={"nulls": nulls})

    def infers_facts(self, column: Label) -> bool:
        return not self.options.verdict_on(column) and not self.settings.extrapolates(column)

    def repairable(self, roles: dict[Label, Role]) -> list[str]:
        repair = self.settings.repair
        return [
            str(n) for n, role in roles.items() if role.fill and (n in repair if isinstance(repair, list) else repair)
        ]

    def ignores(self, finding: Finding) -> bool:
        entries = [[part.strip().casefold() for part in entry.split(":", 1)] for entry in self.settings.ignore_alerts]
        return [finding.rule] in entries or [finding.rule, str(finding.column).casefold()] in entries

    @property
    def key(self) -> list[str]:
        return list(map(str, self.settings.key)) or self.source.primary_key
