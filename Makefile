PYTHON ?= python3
BIN := .venv/bin
PORT ?= 8000

.PHONY: demo test lint check reference

demo: .venv/demo-installed
	$(BIN)/segue demo --port $(PORT)

test: .venv/dev-installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test

reference: .venv/dev-installed
	$(BIN)/python docs/write_reference.py > docs/reference.md
	$(BIN)/python tests/test_surface.py

# torch goes in first, at the version that Segue is tested with.
.venv/demo-installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[cpu,train]'
	touch $@

.venv/dev-installed: .venv/demo-installed
	$(BIN)/pip install --quiet --editable '.[cpu,train,ray,dev]'
	touch $@
