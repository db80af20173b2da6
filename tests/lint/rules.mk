.PHONY: format lint lint-format lint-layers lint-circles lint-python lint-javascript lint-shell lint-warnings lint-tidy

TREE := $(wildcard bpf docs registry schemas tests user vmlinux .ci)
C_FILES = $(shell find $(TREE) -name '*.[ch]' -o -name '*.cc')
PYTHON_FILES = $(shell find $(TREE) -name '*.py')
JAVASCRIPT_FILES = $(filter-out tests/fixtures/%,$(shell find $(TREE) -name '*.js' -o -name '*.cjs'))
# Scripts are known by their #! line. A dot matches the #, which would begin a comment here.
SHELL_FILES = $(shell grep -rlIE '^.!/bin/(ba)?sh$$' --exclude='*.*[^h]' $(TREE))
# Fixtures are left out: they are odd on purpose, and each test picks their flags.
CHECKED_SOURCES := $(sort $(SOURCES) user/cli/main.c $(UNIT_SUPPORT) \
	$(wildcard registry/publish/*.c tests/unit/*/*.c tests/fuzz/*.c tests/bench/*.c docs/demo/*.c))

format:
	@clang-format -i $(C_FILES)

lint: lint-format lint-layers lint-circles lint-python lint-javascript lint-shell lint-warnings lint-tidy

lint-format:
	@clang-format --dry-run --Werror $(C_FILES)

lint-layers:
	@awk -f tests/lint/layers.awk $(filter bpf/% registry/% schemas/% user/%,$(C_FILES))

lint-circles: $(patsubst %.c,$(BUILD)/obj/%.o,$(SOURCES) user/cli/main.c)
	@$(PYTHON) -B tests/lint/circles.py $^

lint-python:
	@$(PYTHON) -m flake8 --max-line-length 120 $(PYTHON_FILES)
	@$(PYTHON) -m mypy --strict --no-namespace-packages --cache-dir $(BUILD)/mypy $(filter-out tests/%,$(PYTHON_FILES))

lint-javascript: $(BUILD)/lint/node_modules/.installed
	@NODE_PATH=$(abspath $(<D)) $(<D)/.bin/eslint --config tests/lint/eslint.config.cjs $(JAVASCRIPT_FILES)
	@$(<D)/.bin/tsc --noEmit --allowJs --checkJs --strict --skipLibCheck --target es2023 --moduleResolution bundler \
		--module es2022 --lib es2023,dom,dom.iterable $(filter user/%,$(JAVASCRIPT_FILES))

lint-shell:
	@shellcheck $(SHELL_FILES)

# gcc finds some faults only while it optimises, so it compiles in full. The BPF programs are built on the way.
lint-warnings: $(patsubst %.c,$(BUILD)/obj/%.o,$(CHECKED_SOURCES) $(GENERATED_SOURCES)) \
	$(addprefix clang/,$(CHECKED_SOURCES) $(GENERATED_SOURCES))

clang/%: % | $(GENERATED_HEADERS)
	@$(CLANG) $(SNAG_FLAGS) -fsyntax-only $<

lint-tidy: $(CHECKED_SOURCES:%=tidy/%)

# Without carets, clang does not print its count of the warnings that it left out.
tidy/%: % | $(GENERATED_HEADERS)
	@clang-tidy --quiet $< -- $(SNAG_FLAGS) -fno-caret-diagnostics
