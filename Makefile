PYTHON ?= python$(shell cat .python-version)
DATA ?= $(PCBSCOPE_DATA)
PEER ?= .peer
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal
SUBPROCESS_TESTS := killed_run or two_processes
KEEP_MEMORY := glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000:glibc.malloc.top_pad=268435456

.PHONY: demo test test-programs lint benchmark benchmark-real benchmark-trust benchmark-training papers weights

demo: .venv/.plain
	$(BIN)/pcbscope demo

# One thread each, or PyTorch's threads spin while they wait for the core that the other process holds.
# The tests of the training commands get new processes: after other training tests, those that start a subprocess
# can end pytest with no traceback.
test:
	$(MAKE) --jobs 2 .venv/.development test-programs
	$(PYTEST) --ignore tests/training/test_commands.py
	$(PYTEST) tests/training/test_commands.py -k "not ($(SUBPROCESS_TESTS))"
	$(PYTEST) tests/training/test_commands.py -k "$(SUBPROCESS_TESTS)"

test-programs:
	sh tests/station/install-programs.sh

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA is the directory that holds DeepPCB's PCBData, HRIPCB's PCB_DATASET, gerber and real.
benchmark: .venv/.development $(PEER)/.installed
	$(BIN)/python benchmarks/run.py "$(DATA)" --peer $(PEER)/bin/python

benchmark-real: .venv/.development
	$(BIN)/python benchmarks/real_boards.py "$(DATA)"

benchmark-trust: .venv/.development
	$(BIN)/python benchmarks/rules.py "$(DATA)"
	$(BIN)/python benchmarks/trust.py "$(DATA)"

benchmark-training: .venv/.development $(PEER)/.installed
	$(BIN)/python benchmarks/own_boards.py "$(DATA)" --peer $(PEER)/bin/python

# RUNS names some of the runs. Left to itself, glibc hands a large network's buffers back to the system after each step.
papers: .venv/.development
	GLIBC_TUNABLES=$(KEEP_MEMORY) $(BIN)/python -m recipes.papers "$(DATA)" $(RUNS)
	$(BIN)/python -m benchmarks.papers "$(DATA)"

weights: .venv/.development
	$(BIN)/python recipes/shipped.py "$(DATA)"

.venv/.plain: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.development: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable ".[ray,station,train]"
	touch $@ .venv/.plain

# Ultralytics is AGPL. It is only ever run as a peer, in an environment of its own.
$(PEER)/.installed: benchmarks/peer-requirements.txt
	$(PYTHON) -m venv $(PEER)
	$(PEER)/bin/pip install --quiet --requirement $<
	touch $@
