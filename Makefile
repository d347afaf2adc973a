# Each target builds .venv first if it must. Pass options as in: make reproduce ARGS="--seeds 0-4"
# With VENV=no, a target installs nothing and runs this checkout on $(PYTHON) as it is.
PYTHON ?= python3
VENV ?= yes
MINUTES ?= 25

ifeq ($(VENV),no)
RUN := $(PYTHON) -m
export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
else
RUN := .venv/bin/python -m
READY := .venv/.ready
endif

.PHONY: reproduce figures publish test lint lab speed gpu-check gpu-results

reproduce: $(READY)
	$(RUN) paperlib reproduce $(ARGS)

figures: $(READY)
	$(RUN) paperlib reproduce --preset published $(ARGS)

publish: $(READY)
	$(RUN) paperlib.commands.publish

test: $(READY)
	$(RUN) pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(READY)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

lab: $(READY)
	$(RUN) jupyterlab --config=.jupyter/config.json $(ARGS)

speed: $(READY)
	$(RUN) paperlib reproduce --only speed $(ARGS)

gpu-check: $(READY)
	rm -rf out/gpu-check
	$(RUN) paperlib reproduce --preset smoke --device cuda --out out/gpu-check --only figure3
	$(RUN) papermill notebooks/03_table1.ipynb out/gpu-check/table1.ipynb \
		-p preset smoke -p device cuda -p out out/gpu-check
	$(RUN) pytest tests/test_gpu.py
	$(RUN) paperlib.studies.speed

gpu-results: $(READY)
	$(RUN) paperlib.commands.gpu_results --minutes $(MINUTES) $(ARGS)

.venv/.ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
