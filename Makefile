PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

C_SOURCES = $(shell find native tests benchmarks examples -name fixtures -prune -o \( -name '*.[ch]' -o -name '*.[ch]pp' \) -print)
CONFIGURE = $(BIN)/cmake -S . -G Ninja -DWS_PYTHON=ON -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" >/dev/null
PROMPT ?= Why is the sky blue? Answer in two sentences.

.PHONY: run test test-all lint format build clean

run: build
	$(BIN)/woodstar run HuggingFaceTB/SmolLM2-135M-Instruct --temperature 0 -n 128 -p "$(PROMPT)"

test: build
	$(BIN)/pytest -q -n 2

test-all: build
	$(BIN)/pytest -q -m "" -rs

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	@$(BIN)/clang-format --dry-run --Werror $(C_SOURCES)
	@$(CONFIGURE) -B build/lint -DWS_WERROR=ON -DWS_REPLAY=ON
	$(BIN)/cmake --build build/lint

format: .venv/ready
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	@$(BIN)/clang-format -i $(C_SOURCES)

# The extension module is built in build/dev and placed beside the sources, so a change to one C file rebuilds
# only that file.
build: .venv/ready
	@$(CONFIGURE) -B build/dev
	@$(BIN)/cmake --build build/dev
	@$(BIN)/cmake --install build/dev --prefix src >/dev/null
	@$(BIN)/python -m compileall -q src

.venv/ready: pyproject.toml requirements-dev.txt
	test -e $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -r requirements-dev.txt
	$(BIN)/python -m pip install -q --no-build-isolation -C wheel.cmake=false -C editable.mode=inplace -e .
	touch $@

clean:
	rm -rf .venv build src/woodstar/runtime/*.so src/woodstar/sdk
