PYTHON ?= python3
BIN := .venv/bin
TESTS ?= -n 2

.PHONY: demo test lint docs gpu oldest

demo: .venv/demo.installed
	$(BIN)/adapters demo --out demo

test: .venv/dev.installed
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual, in site/. A broken link, anchor or API name fails it.
docs: .venv/dev.installed
	$(BIN)/mkdocs build --strict

# The CUDA tests and the speed benchmark. Neither downloads anything.
gpu: .venv/dev.installed
	$(BIN)/pytest -m cuda -n 4
	$(BIN)/python benchmarks/adaptation.py --device cuda

# Every lower bound in pyproject.toml: reading on Python 3.9, then the tests. It downloads several GB.
oldest: | $(BIN)/pip
	$(BIN)/pip install uv
	$(BIN)/uv venv --clear --python 3.9 .venv/oldest-reader
	$(BIN)/uv pip install --python .venv/oldest-reader --resolution lowest-direct --editable .
	.venv/oldest-reader/bin/python -I tests/reading.py
	$(BIN)/uv venv --clear --python 3.11 .venv/oldest
	grep -oE '"[a-z0-9_-]+>=[0-9.]+"' pyproject.toml | tr -d '"' \
		| awk -F '>=' '{ bound[$$1] = $$2 } END { for (name in bound) print name "==" bound[name] }' > .venv/oldest/bounds.txt
	$(BIN)/uv pip install --python .venv/oldest --constraint .venv/oldest/bounds.txt --editable ".[dev]"
	.venv/oldest/bin/pytest $(TESTS)

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[$*]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
