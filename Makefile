# Each target creates the environment and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DATA_OPTION := $(if $(DATA),--data $(DATA))

.PHONY: demo test lint validate notebooks benchmark

demo: $(VENV)/has-core
	$(BIN)/pgm-bandits demo $(OPTIONS)

test: $(VENV)/has-test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup $(OPTIONS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

validate: $(VENV)/has-test
	$(BIN)/python -m validation $(DATA_OPTION) $(OPTIONS)

notebooks: $(VENV)/has-dev
	$(BIN)/python notebooks/run.py $(OPTIONS)

benchmark: $(VENV)/has-benchmarks
	$(BIN)/python -m benchmarks $(DATA_OPTION) $(OPTIONS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter-out core,$*),[$*])"
	touch $@
