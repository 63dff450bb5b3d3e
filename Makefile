PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SUITE := -q -n 2 --dist worksteal

.PHONY: help demo solve test lint docs fuzz soak test-faults test-bounds test-cluster test-install test-lowest test-latest bench lock

help:  ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	@touch $@

$(VENV)/.developing: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev,s3,http,delta]'
	@touch $@ $(VENV)/.installed

demo: $(VENV)/.installed  ## generate, solve, verify and describe a million dungeons
	$(BIN)/python jobs/pipeline.py configs/demo.toml

# Paths reach the command through the environment, so that neither make nor the shell reads them as code.
unexport INPUT OUTPUT
solve: export SOLVE_INPUT := $(value INPUT)
solve: export SOLVE_OUTPUT := $(value OUTPUT)
solve: $(VENV)/.installed  ## solve your own files: make solve INPUT=path OUTPUT=directory [FLAGS=...]
	@test -n "$$SOLVE_INPUT" && test -n "$$SOLVE_OUTPUT" || { echo "Usage: make solve INPUT=path OUTPUT=directory" >&2; exit 2; }
	@$(BIN)/dungeon-batch solve --output="$$SOLVE_OUTPUT" $(FLAGS) -- "$$SOLVE_INPUT"

test: $(VENV)/.developing  ## the test suite, with jobs on threads of the test's own process
	$(BIN)/pytest $(SUITE)

test-faults: $(VENV)/.developing  ## kills, clusters of processes, and the slowest tests
	$(BIN)/pytest $(SUITE) -m 'faults or slow'

lint: $(VENV)/.developing  ## ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(VENV)/.developing  ## write the generated reference pages, and build the manual into build/site
	$(BIN)/python docs/write_reference.py
	$(BIN)/mkdocs build --strict

fuzz: $(VENV)/.developing  ## the property tests with new seeds, many examples and bounds checking
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest $(SUITE) --timeout 0 --hypothesis-profile fuzz -m hypothesis

soak: $(VENV)/.developing  ## 100 random kills over a running job
	$(BIN)/pytest -q -s --timeout 0 -m soak

test-bounds: $(VENV)/.developing  ## the unit and property tests again, with bounds checking in the kernels
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest $(SUITE) -m 'unit or bounds'

test-cluster: $(VENV)/.developing  ## TLS across network namespaces, real S3, a full disk; needs root, iproute2, SeaweedFS
	$(BIN)/pytest -q -m real_services

test-install: $(VENV)/.developing  ## build the sdist and wheel, use the wheel in a fresh environment, and follow the README in a fresh clone
	$(BIN)/pytest -q --timeout 1200 -m install

# The tools of the dev extra have no lower bounds, so only the product's own dependencies are held down.
test-lowest: $(VENV)/.developing  ## test and test-faults with every dependency at its lower bound
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip compile -q --python .venv-lowest --resolution lowest-direct --no-deps --extra s3 --extra http --extra delta pyproject.toml >.venv-lowest/bounds.txt
	$(BIN)/uv pip install -q --compile-bytecode --python .venv-lowest -c .venv-lowest/bounds.txt -e '.[dev,s3,http,delta]'
	.venv-lowest/bin/pytest $(SUITE)
	.venv-lowest/bin/pytest $(SUITE) -m 'faults or slow'

test-latest: $(VENV)/.developing  ## test and test-faults with the newest release of every dependency
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-latest
	$(BIN)/uv pip install -q --compile-bytecode --upgrade --python .venv-latest -e '.[dev,s3,http,delta]'
	.venv-latest/bin/pytest $(SUITE)
	.venv-latest/bin/pytest $(SUITE) -m 'faults or slow'

bench: $(VENV)/.developing  ## measure against the peers; needs gcc and 40 GB; make bench CASES="kernel json"
	$(BIN)/python jobs/benchmark.py $(CASES)

lock: $(VENV)/.developing  ## write constraints.txt anew
	$(BIN)/uv pip compile -q --universal --all-extras --no-header --no-annotate --python-version 3.11 -o constraints.txt pyproject.toml
