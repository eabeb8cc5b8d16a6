PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu

demo: .venv/demo.installed
	$(BIN)/adapters demo --out demo

test: .venv/dev.installed
	$(BIN)/pytest -n 2

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The CUDA tests and the speed benchmark. Neither downloads anything.
gpu: .venv/dev.installed
	$(BIN)/pytest -m cuda -n 4
	$(BIN)/python benchmarks/adaptation.py --device cuda

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[$*]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
