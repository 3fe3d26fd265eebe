"""The settings of one table's run: the task group's keywords, and the YAML file's keys."""

import json
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from aimnet_airflow.errors import SettingsError
from aimnet_airflow.model.options import Columns, Options, listed

DATA_RULES = ("row_count", "null_share", "distribution_shift", "unseen_categories", "relationship", "suspect_cells")
RULES = (*DATA_RULES, "schema_change", "expectation")
_QUOTED = r"""(?s)(?<!\w)[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|\$(\w*)\$.*?\$\1\$|--[^\n]*|/\*.*?\*/"""


def condition(text: str) -> str:
    """One SQL condition, without the WHERE and the semicolon that come along when it is pasted."""
    text = re.sub(r"(?i)^where\b", "", text.strip()).rstrip("; \t\r\n").strip()
    if not text:
        raise ValueError("the condition is empty; write one, or leave the setting out")
    depth = 0
    for character in re.sub(_QUOTED, "", text):
        depth += {"(": 1, ")": -1}.get(character, 0)
        if depth < 0 or character in ";'\"":
            break
    else:
        if depth == 0:
            return text
    raise ValueError("it must be one SQL condition, with its quotes and brackets closed and no semicolon")


def plain_expectations(given: Any) -> list[Any]:
    """Expectation objects, suites and mappings as a list of JSON mappings, and files as their paths.

    GX objects are recognised by their methods, so that parsing a DAG need not import GX.
    """
    if isinstance(given, str | PathLike):
        return [str(given)]
    if isinstance(given, list | tuple):
        return [item for part in given for item in plain_expectations(part)]
    given = getattr(given, "configuration", given)
    given = given.to_json_dict() if hasattr(given, "to_json_dict") else given
    if isinstance(given, Mapping) and "expectations" in given:
        return [
            _with_parameters(e, given.get("suite_parameters") or {}) for e in plain_expectations(given["expectations"])
        ]
    if not isinstance(given, Mapping) or "type" not in given:
        raise ValueError("give GX expectations, a suite, a suite's JSON file, or mappings that each have a `type`")
    kwargs = {k: v for k, v in given.items() if k not in ("type", "kwargs")} | dict(given.get("kwargs") or {})
    severity = str(kwargs.pop("severity", None) or "critical").lower()
    where = {"where": condition(str(text))} if (text := kwargs.pop("where", None)) else {}
    kwargs = {k: v for k, v in kwargs.items() if k not in ("id", "rendered_content", "result_format", "batch_id")}
    return [
        {"type": given["type"], "kwargs": json.loads(json.dumps(kwargs, default=str)), "severity": severity, **where}
    ]


def _with_parameters(value: Any, parameters: Mapping[str, Any]) -> Any:
    if not isinstance(value, dict):
        return value
    if value.get("$PARAMETER") in parameters:
        return parameters[value["$PARAMETER"]]
    return {key: _with_parameters(inner, parameters) for key, inner in value.items()}


def _rule(text: str) -> str:
    if (rule := text.partition(":")[0].strip()) not in RULES:
        raise ValueError(f'there is no rule "{rule}"; the rules are {", ".join(RULES)}')
    return text


Condition = Annotated[str, AfterValidator(condition)]
Markers = Annotated[list[str], BeforeValidator(lambda markers: list(map(str, listed(markers))))]


class Settings(Options):
    """See docs/settings.md."""

    naming_columns: ClassVar[tuple[str, ...]] = (
        *Options.naming_columns,
        "key",
        "only_where",
        "missing_values",
        "repair",
        "identifiers",
        "updated_at",
    )

    where: Condition | None = None
    key: Columns = Field(default_factory=list)
    identifiers: Columns = Field(default_factory=list)
    updated_at: str | None = None
    late_minutes: float = Field(60, ge=0, allow_inf_nan=False)
    full_refresh: bool = False
    only_where: dict[str, Condition] = Field(default_factory=dict)
    missing_values: dict[str, Markers] = Field(default_factory=dict)
    expectations: Annotated[list[Any], BeforeValidator(plain_expectations)] | None = None
    repair: StrictBool | Columns = False
    fail_on: Literal["critical", "warning", "never"] = "critical"
    ignore_alerts: Annotated[list[Annotated[str, AfterValidator(_rule)]], BeforeValidator(listed)] = Field(
        default_factory=list
    )
    shadow_table: str | None = Field(None, min_length=1)
    state_schema: str = Field("aimnet", min_length=1, max_length=40)
    retrain: bool = False
    max_model_age_days: float = Field(30, ge=0)
    allow_empty: bool = False
    allow_row_security: bool = False
    lease_hours: float = Field(24, gt=0, le=24 * 365)
    lock_timeout_seconds: float = Field(120, ge=0.001, le=86_400)
    shard_rows: int = Field(1_000_000, gt=0)

    def relative_to(self, folder: Path) -> "Settings":
        """A copy in which the paths of suite files start from `folder`."""
        suites = self.expectations and [str(folder / e) if isinstance(e, str) else e for e in self.expectations]
        return self.model_copy(update={"expectations": suites}) if suites else self


def _as_typed(node: yaml.Node) -> None:
    """Markers such as 00000, no and NULL are text."""
    if isinstance(node, yaml.ScalarNode):
        node.tag = "tag:yaml.org,2002:str"
    elif isinstance(node, yaml.MappingNode):
        for _, inner in node.value:
            _as_typed(inner)
    else:
        for inner in node.value:
            _as_typed(inner)


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads `no` and `on` as booleans, `007` as seven, and lets a repeated key win silently."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, rule) for tag, rule in rules if not tag.endswith(":timestamp")]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key, value in node.value:
            if keys.count(key.value) > 1:
                raise yaml.MarkedYAMLError(problem=f'"{key.value}" is given twice', problem_mark=key.start_mark)
            if key.value == "missing_values" and isinstance(value, yaml.MappingNode):
                _as_typed(value)
            key.tag = key.tag if key.tag.endswith(":merge") else "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list[Any]:
        for item in node.value:
            if isinstance(item, yaml.ScalarNode) and re.fullmatch(r"(?i)yes|no|on|off|0\d+", item.value):
                item.tag = "tag:yaml.org,2002:str"
        return super().construct_sequence(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), _Loader) or {}
    except OSError as error:
        raise SettingsError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else "it is not UTF-8 text"
        raise SettingsError(f"{path} is not valid YAML ({problem}). Correct it.") from None
    if not isinstance(content, dict):
        raise SettingsError(f"{path} must hold one `setting: value` a line, such as `columns: [amount]`.")
    return content
