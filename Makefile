# Each target sets up all that it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
BIOME := npx --yes @biomejs/biome@2.6.9

.PHONY: demo test test-pretrained lint lowest install constraints docs

demo: install
	$(BIN)/robustcast demo

install: .venv/.runtime

# Every core has a worker, so more threads would only wait for each other.
# The modules and, through the demo, the kernels are compiled once, so that no process need do it.
test: export OMP_NUM_THREADS = 1
test: export OPENBLAS_NUM_THREADS = 1
test: export POLARS_MAX_THREADS = 1
test: .venv/.dev
	$(BIN)/python -m compileall -q robustcast services migrations
	$(BIN)/robustcast demo > /dev/null
	$(BIN)/pytest --numprocesses auto --dist worksteal $(ARGS)

# Tests the extra `pretrained` on a tiny model. pip may have a smaller build of torch than uv finds.
test-pretrained: .venv-pretrained/.ready
	OMP_NUM_THREADS=1 .venv-pretrained/bin/python -m pytest --noconftest tests/pretrained

.venv-pretrained/.ready: pyproject.toml constraints.txt constraints-pretrained.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-pretrained
	$(BIN)/python -m pip --python .venv-pretrained/bin/python install --quiet --no-compile --no-deps \
		--disable-pip-version-check --constraint constraints-pretrained.txt torch
	$(BIN)/uv pip install --quiet --python .venv-pretrained/bin/python --no-compile-bytecode \
		--constraint constraints.txt --constraint constraints-pretrained.txt \
		--editable '.[pretrained]' pytest
	touch $@

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) lint --error-on-warnings

# Rewrites the generated tables, and reruns the guides on the real data in ../shared.
docs: .venv/.dev
	$(BIN)/python -m docs.refresh_tables
	$(BIN)/python -m docs.refresh_guides

# Imports every module, and runs the demo, with the oldest releases that pyproject.toml allows.
lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest/bin/python --no-compile-bytecode \
		--resolution lowest-direct --reinstall-package robustcast '.[boost,dask,postgres]'
	.venv-lowest/bin/python -I tests/import_all.py
	.venv-lowest/bin/robustcast forecast --help > /dev/null
	.venv-lowest/bin/robustcast demo > /dev/null

# Pins what pyproject.toml has gained. ARGS=--upgrade moves every pin to the newest release.
constraints: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --extra boost --extra dask --extra postgres \
		--group dev --universal \
		--python-version 3.11 --no-header --no-annotate --output-file constraints.txt $(ARGS)

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[boost,dask,postgres]' --group dev
	touch $@

# `uv sync` may have made the environment already, and leaves pip out of it.
$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("robustcast needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	test -x $(BIN)/python || $(PYTHON) -m venv --clear --without-pip .venv
	$(BIN)/python -m ensurepip > /dev/null
	$(BIN)/python -m pip install --quiet --disable-pip-version-check 'uv>=0.8'
