# One Criterion program for each folder of tests/unit: `make unit-expr` runs that of tests/unit/expr.
UNIT_AREAS := $(patsubst tests/unit/%/,%,$(wildcard tests/unit/*/))
UNIT_SUPPORT := $(wildcard tests/unit/*.c)

.PHONY: test test-unit test-system lint format
test: test-unit test-system
test-unit: $(UNIT_AREAS:%=unit-%)

.SECONDEXPANSION:
$(BUILD)/unit/%: $$(addprefix $(BUILD)/sanitized/obj/,$$(addsuffix .o,$$(basename \
		$$(wildcard tests/unit/$$*/*.c) $(UNIT_SUPPORT)))) $(BUILD)/sanitized/libsnag.a
	@mkdir -p $(@D)
	@$(CC) $(SANITIZE) $^ $(LIBS) -lcriterion -o $@

unit-%: $(BUILD)/unit/%
	G_SLICE=always-malloc timeout 600 $<

test-system: $(BUILD)/snag
	SNAG=$(abspath $<) $(PYTHON) -m pytest tests/system $(PYTEST_FLAGS)

C_FILES := $(shell find bpf registry schemas tests user vmlinux -name '*.[ch]' -o -name '*.cc')
TIDY_FILES := $(SOURCES) user/cli/main.c $(UNIT_SUPPORT) $(wildcard tests/unit/*/*.c)

format:
	@clang-format -i $(C_FILES)

tidy/%: % | $(GENERATED_HEADERS)
	@clang-tidy --quiet $< -- $(SNAG_FLAGS)

lint: $(TIDY_FILES:%=tidy/%)
	@clang-format --dry-run --Werror $(C_FILES)
