# make                 build build/snag
# make test            unit tests under ASan and UBSan, then system tests on the running kernel
# make test-sanitized  the system tests, with snag itself under ASan and UBSan
# make test-toolchains the tests of Go, CPython, Java and node, on versions that Debian lacks; needs micromamba
# make format          lay out the C and C++ files as make lint wants them
# make lint            formatting, static analysis, the include order, and warnings under gcc and clang
# make fuzz            each fuzzer for FUZZ_SECONDS; fuzz-NAME runs one, as unit-NAME runs one folder of unit tests
# make test-vm         a core set of the system tests, on Debian's 6.1, 6.12 and newest kernels under QEMU
# make demo            trace a program, stop it, and draw a flame graph of JIT code
# make bench           snag beside bpftrace, perf and gdb; BENCH_FLAGS='--help' tells how to choose rows
# make bench-vm        snag beside perf probe, whose probes are machine-wide, under QEMU
# make bench-jit       how much JIT code snag and perf name and unwind
# make install         under PREFIX (/usr/local) and DESTDIR; make uninstall takes it away again
# make deb             a Debian package, in build/

VERSION := 0.1.0
BUILD ?= build
GENERATED := $(BUILD)/generated

ARCH := $(shell uname -m)
KERNEL_ARCH_x86_64 := x86

CLANG ?= clang
BPFTOOL ?= $(firstword $(shell command -v bpftool) /usr/sbin/bpftool)
# Debian's own interpreter is the one that sees Debian's Python packages.
PYTHON ?= /usr/bin/python3

PACKAGES := glib-2.0 libbpf libdw libelf zlib liblzma libzstd jansson libedit ncursesw
CFLAGS ?= -O2 -g
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wstrict-prototypes -Wmissing-prototypes
INCLUDES := -iquote . -iquote user -iquote $(GENERATED)
# The API of Debian 12's GLib: what a later version deprecates stays usable, and what it adds is refused.
GLIB_API := -DGLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_74 -DGLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_74
SNAG_FLAGS := -std=gnu11 -D_GNU_SOURCE -DSNAG_VERSION='"$(VERSION)"' $(GLIB_API) -pthread $(WARNINGS) $(INCLUDES) \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES) 2>/dev/null))
LIBS = -Wl,--as-needed $(shell pkg-config --libs $(PACKAGES)) -lZydis -liberty -lm -pthread
BPF_FLAGS := -std=gnu11 -target bpf -mcpu=v3 -O2 -g -D__TARGET_ARCH_$(KERNEL_ARCH_$(ARCH)) -Wall -Wextra -Werror \
	-iquote . -idirafter /usr/include/$(ARCH)-linux-gnu

SOURCES := $(filter-out user/cli/main.c,$(wildcard registry/*.c schemas/*.c user/*/*.c user/arch/$(ARCH)/*.c))
BPF_SOURCES := $(wildcard bpf/*.bpf.c)
GENERATED_HEADERS := $(BPF_SOURCES:bpf/%.bpf.c=$(GENERATED)/%.skel.h)
GENERATED_SOURCES :=

.PHONY: all clean demo
.SECONDARY:
.DELETE_ON_ERROR:
all: $(BUILD)/snag

ifeq ($(MAKELEVEL),0)
MAKEFLAGS += --jobs=$(shell nproc) --no-print-directory
endif
# `make clean all` must not do both at once.
ifneq ($(filter clean,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif

# These goals install the Debian packages that they lack. The stamp is a makefile, so make starts over once it is
# made, and then finds the new programs and libraries.
PACKAGES_FOR_test := test
PACKAGES_FOR_test-vm := test vm
PACKAGES_FOR_bench := test
PACKAGES_FOR_bench-vm := test vm
PACKAGES_FOR_demo := demo
PACKAGES_FOR_lint := lint
PACKAGES_FOR_deb := deb
PACKAGE_GROUPS := $(sort $(foreach goal,$(patsubst test-vm-%,test-vm,$(MAKECMDGOALS)),$(PACKAGES_FOR_$(goal))))
ifneq ($(PACKAGE_GROUPS),)
PACKAGE_STAMP := $(BUILD)/packages-$(subst $() ,-,$(PACKAGE_GROUPS)).mk
include $(PACKAGE_STAMP)
$(PACKAGE_STAMP): .ci/packages.txt
	@.ci/install-packages build $(PACKAGE_GROUPS)
	@mkdir -p $(@D) && touch $@
endif

-include schemas/rules.mk registry/publish/rules.mk

$(GENERATED)/%.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h bpf/arch/*.h bpf/arch/*/*.h vmlinux/*.h)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -c $< -o $@.dwarf
	$(BPFTOOL) gen object $@ $@.dwarf

$(GENERATED)/%.skel.h: $(GENERATED)/%.bpf.o
	$(BPFTOOL) gen skeleton $< name $*_bpf > $@

# $(call variant,FOLDER,COMPILER,FLAGS): the objects, the library and the program, built one way.
define variant
$(1)/obj/%.o: %.c | $$(GENERATED_HEADERS)
	@mkdir -p $$(@D)
	@echo "  cc $$@"
	@$(2) $$(SNAG_FLAGS) $$(CPPFLAGS) $(3) -MMD -MP -c $$< -o $$@

$(1)/libsnag.a: $$(patsubst %.c,$(1)/obj/%.o,$$(SOURCES) $$(GENERATED_SOURCES))
	@rm -f $$@
	@$$(AR) rcsT $$@ $$^

$(1)/snag: $(1)/obj/user/cli/main.o $(1)/libsnag.a
	@echo "  ld $$@"
	@$(2) $(3) $$(LDFLAGS) $$^ $$(LIBS) -o $$@
endef

$(eval $(call variant,$(BUILD),$$(CC),$$(CFLAGS)))
$(eval $(call variant,$(BUILD)/sanitized,$$(CC),$$(SANITIZE)))

# The assembler includes the page's files, so the compiler's own list of dependencies lacks them.
$(addsuffix /obj/user/output/assets.o,$(BUILD) $(BUILD)/sanitized): $(wildcard user/output/page/*)

include user/packaging/rules.mk tests/rules.mk

demo: $(BUILD)/snag
	docs/demo/run $(abspath $<) $(abspath $(BUILD))/demo

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD) -name '*.d' -path '*/obj/*' 2>/dev/null)
