# Each target creates the environment and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DATA_OPTION := $(if $(DATA),--data $(DATA))
WORKERS ?= -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow test-lowest test-highest lint docs validate notebooks benchmark

demo: $(VENV)/has-core
	$(BIN)/pgm-bandits demo $(OPTIONS)

test: $(VENV)/has-test
	$(BIN)/pytest $(WORKERS) -m "not slow" $(OPTIONS)

test-slow: $(VENV)/has-test
	$(BIN)/pytest $(WORKERS) -m slow $(OPTIONS)

# The tests that lean hardest on other libraries, with those at their floors or at their newest.
SLICE := tests/base/test_float64.py tests/compiler/test_rules.py tests/compiler/test_contract.py \
	tests/compiler/test_refusals.py tests/compiler/test_terms.py tests/engines/test_chains.py \
	tests/posterior/test_arviz_data.py tests/formulas/test_syntax.py
test-lowest: SLICE += tests/cli/test_reading.py tests/service/test_routes.py
# JAX before 0.9 rejects a pandas index with an error from which we cannot name the fix.
test-lowest: SLICE += --deselect 'tests/compiler/test_contract.py::test_breaches[series-gaussian]'
test-lowest: RESOLUTION := lowest-direct
test-highest: RESOLUTION := highest

# Two versions of numba cannot share a cache. XLA's optimiser costs these tests more than it saves.
test-lowest test-highest: test-%:
	$(PYTHON) -m venv --clear $(VENV)-$*
	$(VENV)-$*/bin/python -m pip install --quiet uv
	$(VENV)-$*/bin/python -m uv pip install --quiet --python $(VENV)-$* --only-binary :all: \
		--resolution $(RESOLUTION) --editable ".[test]"
	NUMBA_CACHE_DIR=$(abspath $(VENV)-$*)/numba JAX_DISABLE_MOST_OPTIMIZATIONS=1 \
		$(VENV)-$*/bin/pytest -q -p no:cacheprovider $(SLICE) $(OPTIONS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-dev
	$(BIN)/mkdocs build --quiet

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
