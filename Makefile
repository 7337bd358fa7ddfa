PYTHON ?= python3
BIN := .venv/bin
PORT ?= 8000
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Without cached bytecode, every process that a test starts would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint check programs reference constraints

demo: .venv/demo-installed
	$(BIN)/segue demo --port $(PORT)

test: .venv/dev-installed programs
	$(PYTEST) -m 'not slow'

test-slow: .venv/dev-installed programs
	$(PYTEST) -m slow

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

check: lint test

programs:
	@$(PYTHON) tests/support/fetch_programs.py

reference: .venv/dev-installed
	$(BIN)/python docs/write_reference.py > docs/reference.md

# Keeps the versions already there, unless given UPGRADE='--upgrade-package NAME' or --upgrade.
constraints: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --all-extras \
		--no-annotate --custom-compile-command 'make constraints' -o constraints.txt $(UPGRADE)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv

# uv installs many times faster than pip, but reads none of pip's settings. So pip fetches torch,
# and takes a CPU build where it is set up to find one. UV_TORCH_BACKEND leaves torch to uv.
.venv/wheels: constraints.txt | $(BIN)/uv
ifndef UV_TORCH_BACKEND
	@echo "On Linux, PyPI's torch brings about 3 GB of CUDA. UV_TORCH_BACKEND=cpu avoids that."
	$(BIN)/pip download --quiet --no-deps --constraint constraints.txt --dest $@ torch
endif
	mkdir -p $@ && touch $@

.venv/demo-installed: EXTRAS := cpu,train
.venv/dev-installed: EXTRAS := cpu,train,postgres,s3,ray,dev
.venv/demo-installed .venv/dev-installed: pyproject.toml .venv/wheels
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt \
		--find-links .venv/wheels --editable '.[$(EXTRAS)]'
	$(BIN)/python -m segue.kernels
	touch $@
