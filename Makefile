# Each target does all of its own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin
ARGS ?= --opset 10

.PHONY: run test test-gpu lint

run: .venv/.run
	$(BIN)/fuzz run $(ARGS)

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-gpu: .venv/.dev
	$(BIN)/python scripts/check_gpu.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv. tensorrt-rtx is NVIDIA's, and comes under NVIDIA's own licence."
	$(BIN)/pip install --quiet -c constraints.txt -e '.[tensorrt-rtx]'
	touch $@

.venv/.dev: .venv/.run
	$(BIN)/pip install --quiet -c constraints.txt -e '.[tensorrt-rtx,dev]'
	touch $@
