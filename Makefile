# Everything installs into $(VENV), and builds in $(BUILD).
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
JOBS ?= $(shell nproc)
BIN := $(abspath $(VENV))/bin
# Most of the modules that the tests install are never imported, so none is compiled ahead.
PIP := $(BIN)/python -m pip install --quiet --no-compile
INSTALL := $(BIN)/python -m pip install --no-build-isolation --config-settings=build-dir=$(BUILD)
SAY_IF_CPU_ONLY := test -e $(BUILD)/lib/libmezzo_cuda.so || echo "nvcc was not found, so this build is CPU-only."
export PATH := $(BIN):$(PATH)
export CMAKE_EXPORT_COMPILE_COMMANDS = ON

.PHONY: demo install wheel test gpu-test sanitize lint format docs clean with-tests cluster-tools
.SECONDARY:

demo: install ## Train a small language model.
	$(BIN)/mezzo train lstm

install: $(BUILD)/build.installed
	@echo "Building Mezzo; the first time takes a few minutes."
	$(INSTALL) --quiet .
	@$(SAY_IF_CPU_ONLY)

wheel: $(BUILD)/build.installed ## Write a wheel to dist/.
	$(BIN)/python -m pip wheel --quiet --no-deps --no-build-isolation --config-settings=build-dir=$(BUILD) --wheel-dir dist .
	@$(SAY_IF_CPU_ONLY)

with-tests: $(BUILD)/build.installed $(BUILD)/test.installed
	@tools/need.sh libgtest-dev test -e /usr/include/gtest/gtest.h -o -e /usr/local/include/gtest/gtest.h
	@tools/need.sh libgloo-dev test -e /usr/include/gloo/allreduce.h -o -e /usr/local/include/gloo/allreduce.h
	$(INSTALL) --quiet --config-settings=cmake.define.MEZZO_TESTS=ON --config-settings=cmake.define.MEZZO_EXAMPLES=ON .
	@$(SAY_IF_CPU_ONLY)

cluster-tools: ## Install Slurm and Open MPI, without which the tests of those launchers skip.
	@tools/need.sh slurm-wlm which slurmctld
	@tools/need.sh openmpi-bin which ompi_info
	@tools/need.sh iproute2 which ip

test: with-tests ## Run GoogleTest and pytest, on each device present.
	seq 0 $$(($(JOBS) - 1)) | GTEST_TOTAL_SHARDS=$(JOBS) xargs -P $(JOBS) -I {} \
	  env GTEST_SHARD_INDEX={} $(BUILD)/bin/mezzo_tests --gtest_brief=1
	MEZZO_BUILD_DIR=$(BUILD) $(BIN)/python -m pytest --numprocesses=$(JOBS) --quiet -m "not timed"
	MEZZO_BUILD_DIR=$(BUILD) $(BIN)/python -m pytest --quiet -m timed

gpu-test: export MEZZO_REQUIRE_GPU = 1
gpu-test: test ## The same, but fail if there is no GPU.

sanitize: with-tests ## Run GoogleTest under ASan and UBSan, and then under TSan.
	BUILD=$(BUILD) tools/sanitize.sh address,undefined
	BUILD=$(BUILD) tools/sanitize.sh thread

lint: with-tests $(BUILD)/lint.installed ## Run clang-format, clang-tidy, ruff and mypy.
	BUILD=$(BUILD) tools/lint.sh

format: $(BUILD)/lint.installed
	tools/lint.sh --format

docs: install $(BUILD)/docs.installed ## Write the manual and the API reference to build/docs/html.
	@tools/need.sh doxygen command -v doxygen
	$(BIN)/python tools/make_site.py $(BUILD)/docs

clean:
	rm -rf $(BUILD)

$(VENV)/pyvenv.cfg:
	@tools/need.sh zlib1g-dev sh -c 'echo "#include <zlib.h>" | $(CXX) -E -xc++ -'
	$(PYTHON) -m venv $(VENV)

$(BUILD)/%.installed: pyproject.toml $(VENV)/pyvenv.cfg
	@mkdir -p $(BUILD)
	$(BIN)/python tools/requirements.py $* > $@.txt
	$(PIP) --requirement $@.txt $(if $(filter build,$*),cmake ninja)
	@mv $@.txt $@
