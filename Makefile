PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test quick lint docs bench gpu

train: .venv/.base
	$(BIN)/python train.py $(ARGS)

# Compiling first saves a second in each of the many processes that the tests start.
test: .venv/.dev
	$(BIN)/python -m compileall -q pipeline
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

quick: .venv/.dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow" $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/.dev
	$(BIN)/python -m docs.generate
	$(BIN)/mkdocs build

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# It installs nothing, so that it runs where there is no network: in .venv if there is one, or else in $(PYTHON).
gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[$*]"
	touch $@ .venv/.base
