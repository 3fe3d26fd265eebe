"""The command line, and settings files."""

import json
import os
import pty
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tables import orders
from typer.testing import CliRunner

from aimnet_airflow.cli import app
from aimnet_airflow.errors import SettingsError
from aimnet_airflow.fleet.plan import Plan
from aimnet_airflow.names import derive_name, split_name
from aimnet_airflow.settings import condition
from aimnet_airflow.warehouse.base import Table


def read_settings(path):
    return Plan.read(path).settings({})


def invoke(db, *arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), env={"AIMNET_URL": db.url})


def test_the_summary_is_readable_and_names_stay_text(lite):
    lite.create("orders", orders().rename(columns={"total": "[bold]total[/x] :smile:"}))
    result = invoke(lite, "run", "--table", "orders")
    assert result.exit_code == 0
    assert "orders: 600 rows published to orders_shadow" in result.stdout
    line = next(line for line in result.stdout.splitlines() if "[bold]total[/x] :smile:" in line)
    assert line.split()[2:7] == ["numeric", "60", "60", "NRMS", "0.00"]
    assert "Nothing was written" in invoke(lite, "run", "--table", "orders", "--dry-run").stdout


def test_json_is_one_object_on_success_and_on_failure(lite, tmp_path):
    summary = json.loads(invoke(lite.with_orders(), "run", "--table", "orders", "--json").stdout)
    assert (summary["shadow_table"], summary["rows"], summary["model"]["action"]) == ("orders_shadow", 600, "trained")
    assert summary["columns"]["total"].items() >= {"role": "numeric", "gaps": 60, "filled": 60}.items()
    assert summary["alerts"] == []
    (tmp_path / "s.yml").write_text("expectations: [{type: expect_table_row_count_to_equal, value: 1}]")
    for arguments, rows in (
        (["--table", "orders", "--config", tmp_path / "s.yml"], 600),
        (["--table", "no"], None),
        ([], None),
    ):
        result = invoke(lite, "run", "--json", *arguments)
        summary = json.loads(result.stdout)
        assert (result.exit_code, summary["status"], summary.get("rows")) == (1, "failed", rows)
        assert result.stderr == f"Error: {summary['error']}\n"


def test_a_missing_sqlite_file_is_named_and_not_created(tmp_path):
    result = CliRunner().invoke(app, ["run", "--table", "t", "--url", f"sqlite:///{tmp_path}/typo.db"])
    assert "There is no SQLite file" in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_terminal_gets_progress_bars(lite):
    ours, theirs = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "aimnet_airflow",
        "run",
        "--url",
        lite.with_orders().url,
        "--table",
        "orders",
        "--json",
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                shown += os.read(ours, 65536)
        assert json.loads(process.stdout.read())["status"] == "published"
    assert all(word in shown.decode() for word in ("extract", "train", "publish", "━"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_files_as_people_save_them(tmp_path, encoding):
    text = "columns: größe\nexclude: [no, 2020]\nkey:\n"
    text += "missing_values:\n  on: [NO, 007, -1]\n  day: 1900-01-01\nexpectations: s.json\n"
    (tmp_path / "s.yml").write_text(text, encoding, newline="\r\n")
    settings = read_settings(tmp_path / "s.yml")
    assert (settings.columns, settings.exclude, settings.key) == (["größe"], ["no", 2020], [])
    assert settings.missing_values == {"on": ["NO", "007", "-1"], "day": ["1900-01-01"]}
    assert settings.expectations == [str(tmp_path / "s.json")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("columns: [a\nkey: b", "not valid YAML .line 2"),
        ("columns: a\ncolumns: b", '"columns" is given twice'),
        ("- a", "one `setting: value` a line"),
        ("tolerance: {total: lots}", '`tolerance` "total": .*number'),
        ("min_confidence: {total: 2}", '`min_confidence` "total": .*less than or equal to 1'),
        ("min_confidence: true", "`min_confidence`"),
    ],
)
def test_a_wrong_settings_file_says_why(tmp_path, text, message):
    (tmp_path / "s.yml").write_text(text)
    with pytest.raises(SettingsError, match=message):
        read_settings(tmp_path / "s.yml")


NAMES = st.text(st.characters(codec="utf-8"), min_size=1)


@given(NAMES, NAMES)
def test_any_table_name_survives_being_shown_and_typed_back(schema, name):
    assert split_name(str(Table(schema, name))) == split_name(Table(schema, name).sql) == [schema, name]


@given(NAMES, st.text(min_size=60, max_size=60, alphabet="aü"))
def test_derived_names_fit_and_differ(tail, stem):
    first, second = derive_name(stem, "__low"), derive_name(stem + tail, "__low")
    assert first != second
    assert len(second.encode()) <= 63


@given(st.text())
def test_any_text_in_a_literal_is_one_condition(text):
    typed = "name = '" + text.replace("'", "''") + "'"
    assert condition(typed) == typed
