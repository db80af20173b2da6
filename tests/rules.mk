.PHONY: test test-unit test-system test-sanitized fuzz

# One after the other, so that the unit tests' load does not disturb the system tests.
test: test-unit all
	@$(MAKE) test-system

# One Criterion program for each folder of tests/unit: `make unit-expr` runs that of tests/unit/expr.
UNIT_AREAS := $(patsubst tests/unit/%/,%,$(wildcard tests/unit/*/))
# The files in tests/unit itself are linked into each of them.
UNIT_SUPPORT := $(wildcard tests/unit/*.c)
SANITIZER_ENVIRONMENT := G_SLICE=always-malloc G_DEBUG=fatal-criticals UBSAN_OPTIONS=print_stacktrace=1

test-unit: $(UNIT_AREAS:%=unit-%)

.SECONDEXPANSION:
$(BUILD)/unit/%: $$(addprefix $(BUILD)/sanitized/obj/,$$(addsuffix .o,$$(basename \
		$$(wildcard tests/unit/$$*/*.c) $(UNIT_SUPPORT)))) $(BUILD)/sanitized/libsnag.a
	@mkdir -p $(@D)
	@$(CC) $(SANITIZE) $^ $(LIBS) -lcriterion -o $@

# The FlatBuffers runtime is tested on a schema of its own, which has every kind of field.
vpath %.fbs tests/unit/schemas
$(BUILD)/unit/schemas: $(BUILD)/sanitized/obj/$(GENERATED)/sample.fbs.o
$(foreach build,$(BUILD) $(BUILD)/sanitized,$(build)/obj/tests/unit/schemas/flat.o) \
	$(foreach check,tidy clang,$(check)/tests/unit/schemas/flat.c): $(GENERATED)/sample.fbs.h

# Criterion has passed a test by the time its leaks are found, so the log is searched for LeakSanitizer's report.
unit-%: $(BUILD)/unit/%
	@$(SANITIZER_ENVIRONMENT) timeout 900 $< $(UNIT_FLAGS) > $<.log 2>&1; status=$$?; \
		sed 's/^/$*: /' $<.log; [ $$status = 0 ] && ! grep -q 'ERROR: LeakSanitizer' $<.log

# Tools from npm, each set in a folder of tests. The test or the check that needs one asks for it.
$(BUILD)/%/node_modules/.installed: tests/%/package.json
	@mkdir -p $(BUILD)/$* && cp $< $(BUILD)/$*
	npm install --prefix $(BUILD)/$* --ignore-scripts --no-audit --no-fund --no-package-lock
	@touch $@

# Debian 12 has one Go. These are the oldest and the newest that snag reads, from conda-forge.
GO_VERSIONS ?= 1.18 1.26
$(BUILD)/go%/bin/go:
	micromamba create -q -y -p $(abspath $(BUILD))/go$* -c conda-forge go-nocgo=$*

# The same for the runtimes. A t marks a free-threaded CPython.
PYTHON_VERSIONS ?= 3.9 3.10 3.12 3.13 3.13t 3.14 3.14t 3.15
JAVA_VERSIONS ?= 8 11 21 22 23 24 25
NODE_VERSIONS ?= 18 20 22 24
$(BUILD)/cpython%/bin/python3:
	micromamba create -q -y -p $(abspath $(BUILD))/cpython$* -c conda-forge \
		python=$(*:t=) $(if $(filter %t,$*),python-freethreading)
$(BUILD)/java%/bin/java:
	micromamba create -q -y -p $(abspath $(BUILD))/java$* -c conda-forge openjdk=$*
$(BUILD)/node%/bin/node:
	micromamba create -q -y -p $(abspath $(BUILD))/node$* -c conda-forge nodejs=$*

TOOLCHAIN_TESTS := $(addprefix tests/system/test_,go.py standard_types.py managed.py python_probes.py jit_runtimes.py)
PYTHON_312 := $(BUILD)/cpython3.12/bin/python3

.PHONY: test-toolchains
test-toolchains: $(GO_VERSIONS:%=$(BUILD)/go%/bin/go) $(PYTHON_VERSIONS:%=$(BUILD)/cpython%/bin/python3) \
		$(JAVA_VERSIONS:%=$(BUILD)/java%/bin/java) $(NODE_VERSIONS:%=$(BUILD)/node%/bin/node) $(PYTHON_312) all
	@SNAG_GO='$(abspath $(filter %/go,$^))' SNAG_PYTHON='$(abspath $(filter %/python3,$^))' \
		SNAG_JAVA='$(abspath $(filter %/java,$^))' SNAG_NODE='$(abspath $(filter %/node,$^))' \
		SNAG_PYTHON312=$(abspath $(PYTHON_312)) $(MAKE) test-system SYSTEM_TESTS="$(TOOLCHAIN_TESTS)" \
		PYTEST_FLAGS="$(PYTEST_FLAGS) -k 'go or cpython or _java_ or _node_'"

# The node on the PATH must be one from nodejs.org or NodeSource. Debian's and conda-forge's keep their code in a library.
.PHONY: test-static-node
test-static-node: all
	@$(MAKE) test-system SYSTEM_TESTS=tests/system/static_node_only.py

SYSTEM_TESTS ?= tests/system
# More than there are CPUs, since tests spend much of their time waiting for the kernel. 0 runs them one by one.
TEST_JOBS ?= 4
# With -f, snag looks for debuggers on all processes that it can see, so the tests get a PID namespace where that is
# allowed. The shell is that namespace's first process, and reaps orphans. tests/vm runs without such a namespace, which
# covers the code that BPF has for the machine's first one.
UNSHARE := unshare --pid --fork --kill-child --mount-proc
OWN_PROCESSES = $(shell $(UNSHARE) true 2>/dev/null && echo "$(UNSHARE) sh -c '\"\$$@\"; exit' sh")
PYTEST = $(OWN_PROCESSES) $(PYTHON) -B -m pytest -n $(TEST_JOBS) $(SYSTEM_TESTS) $(PYTEST_FLAGS)

test-system: $(BUILD)/snag
	SNAG=$(abspath $(BUILD)/snag) $(PYTEST)

# The sanitizers report to files, since a test that expects snag to fail would take their failure for the expected one.
SANITIZER_REPORTS := $(abspath $(BUILD))/sanitized/reports
test-sanitized: $(BUILD)/sanitized/snag all
	@rm -rf $(SANITIZER_REPORTS) && mkdir -m 1777 $(SANITIZER_REPORTS)
	@$(SANITIZER_ENVIRONMENT) ASAN_OPTIONS=log_path=$(SANITIZER_REPORTS)/report:exitcode=99 SNAG=$(abspath $<) \
		$(PYTEST) -m 'not plain'; status=$$?; ! grep -rh '' $(SANITIZER_REPORTS) && [ $$status = 0 ]

# One libFuzzer program for each file of tests/fuzz. What it finds stays in $(BUILD)/fuzz, and so does its corpus.
FUZZERS := $(basename $(notdir $(wildcard tests/fuzz/*.c)))
FUZZ_SECONDS ?= 20

$(eval $(call variant,$(BUILD)/fuzz,$$(CLANG),$$(SANITIZE) -fsanitize=fuzzer-no-link -Wno-error))

fuzz: $(FUZZERS:%=fuzz-%)

$(BUILD)/fuzz/bin/%: $(BUILD)/fuzz/obj/tests/fuzz/%.o $(BUILD)/fuzz/libsnag.a
	@mkdir -p $(@D)
	@$(CLANG) $(SANITIZE) -fsanitize=fuzzer $^ $(LIBS) -o $@

fuzz-%: $(BUILD)/fuzz/bin/%
	@mkdir -p $(BUILD)/fuzz/corpus/$*
	@$(SANITIZER_ENVIRONMENT) $< -max_total_time=$(FUZZ_SECONDS) -timeout=25 -close_fd_mask=3 \
		-artifact_prefix=$(BUILD)/fuzz/$*- $(FUZZ_FLAGS) $(BUILD)/fuzz/corpus/$* $(wildcard tests/fuzz/seeds/$*) \
		> $<.log 2>&1 || { grep -v '^#[0-9]' $<.log | tail -n 100; exit 1; }
	@sed -n 's/^Done/fuzz $*:/p' $<.log

include tests/bench/rules.mk tests/lint/rules.mk tests/vm/rules.mk
