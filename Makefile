PYTHON ?= python3
BIN := .venv/bin

.PHONY: quick test test-slow lint published

quick: .venv/.base
	$(BIN)/simstudy run quick

test: .venv/.test
	$(BIN)/python -m compileall -q simstudy
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: .venv/.test
	$(BIN)/pytest -n 2 --dist worksteal -m slow

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

published: .venv/.test
	$(BIN)/python results/published/remake.py $(FOLDER)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.test .venv/.lint: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[$*]"
	touch $@
