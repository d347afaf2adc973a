# Each target builds .venv first if it must. Pass options as in: make reproduce ARGS="--seeds 0-4"
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: reproduce figures publish test lint lab speed gpu-check

reproduce: $(READY)
	$(BIN)/python -m paperlib reproduce $(ARGS)

figures: $(READY)
	$(BIN)/python -m paperlib reproduce --preset published $(ARGS)

publish: $(READY)
	$(BIN)/python -m paperlib.commands.publish

test: $(READY)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(READY)
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy

lab: $(READY)
	$(BIN)/python -m jupyterlab notebooks $(ARGS)

speed: $(READY)
	$(BIN)/python -m paperlib reproduce --only speed $(ARGS)

gpu-check: $(READY)
	rm -rf out/gpu-check
	$(BIN)/python -m paperlib reproduce --preset smoke --device cuda --out out/gpu-check --only figure3
	$(BIN)/python -m papermill notebooks/03_table1.ipynb out/gpu-check/table1.ipynb \
		-p preset smoke -p device cuda -p out out/gpu-check
	$(BIN)/python -m pytest tests -m gpu
	$(BIN)/python -m paperlib.studies.speed

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
