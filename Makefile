PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-slow lint docs test-extras check-gpu install constraints

demo: .venv/installed
	$(BIN)/ol-jax train digits --out runs/digits --overwrite --keep-checkpoints 1

# With TURN=n, also that turn of the slow tests.
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder -m "not slow or due"

# Long fits and runs in several processes, which would take CI past its 15 minutes on two cores.
test-slow: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# The tests that need TFDS or PyTorch. Those get an environment of their own, as they are large.
test-extras: .venv-extras/installed
	.venv-extras/bin/python -c "import tensorflow_datasets, torch"
	.venv-extras/bin/pytest -k "tfds or torch"

# Compiles for an H100, with or without one. The CUDA plugin gets an environment of its own.
check-gpu: .venv-gpu/installed
	.venv-gpu/bin/pytest tests/research/test_compile.py

install: .venv/installed

# Needs uv.
constraints:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate \
		--quiet --output-file constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed

.venv-gpu/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[compile]' hypothesis pytest
	touch $@

.venv-extras/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-extras
	.venv-extras/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,tfds]' $(TORCH)
	touch $@
