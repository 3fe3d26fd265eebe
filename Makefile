PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint constraints

demo: .venv/installed
	$(BIN)/aimnet-airflow demo --folder .demo

test: lint
	sh tests/install_programs.sh
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Pin what is installed. torch is pinned without its +cpu tag, so that any build of that release will do.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt
