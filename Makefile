# Each target sets up what it needs in a virtual environment of its own. See docs/development.md.
PYTHON ?= python3
VENV ?= build/venv
BIN := $(abspath $(VENV))/bin
RUN := PATH="$(BIN):$$PATH" "$(BIN)/python"
SOURCES := setup.py $(shell find csrc svmcache -name '*.[ch]' -o -name '*.pyx' -o -name '*.px[di]')

.PHONY: test table race docs clean
.NOTPARALLEL:

# The processes already use the cores, so BLAS's threads would only spin.
test: $(VENV)/has-test $(VENV)/built
	OPENBLAS_NUM_THREADS=1 $(RUN) -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m "not slow" $(ARGS)

# These keep OpenBLAS from choosing the best code for the processor, which would slow the peers.
table race: RUN := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(RUN)

table: $(VENV)/has-plot $(VENV)/built
	$(RUN) benchmarks/timing_table.py $(ARGS)

race: $(VENV)/has-bench $(VENV)/built
	$(RUN) benchmarks/race.py $(ARGS)

docs: $(VENV)/has-docs $(VENV)/built
	$(RUN) -m sphinx --quiet --fresh-env --fail-on-warning docs build/site

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# An editable install with the extra named by %. It also compiles the sources as they stand.
$(VENV)/has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(RUN) -m pip install --quiet --editable '.[compile,$*]'
	touch $@ $(VENV)/built

$(VENV)/built: $(SOURCES)
	$(RUN) setup.py --quiet build_ext --inplace
	touch $@

clean:
	rm -rf build dist *.egg-info
	find svmcache -name '*.so' -delete
