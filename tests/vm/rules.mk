# The system tests on Debian's kernels under QEMU. `make test-vm-6.1 VM_TESTS=tests/system` runs them all on one.
VM_KERNELS ?= 6.1 6.12 newest
VM_PACKAGE_6.1 := linux-image-amd64
VM_PACKAGE_6.12 := linux-image-6.12-amd64
# From the backports of the next release. Only it has what snag check calls emulation and late_holds.
VM_PACKAGE_newest := linux-image-amd64/trixie-backports
# QEMU's emulated CPU is slow, so by default only what differs between kernels is tested.
VM_TESTS ?= $(patsubst %,'%',$(shell grep ^tests tests/vm/core.txt))
test-vm-newest: VM_TESTS := tests/system/newest_only.py $(VM_TESTS) \
    tests/system/test_prompt.py::test_watch_stops_at_the_overrun tests/system/test_jit_probes.py::test_stops_with_a_whole_stack

.PHONY: test-vm
test-vm: all
	@for kernel in $(VM_KERNELS); do $(MAKE) test-vm-$$kernel || exit; done

$(BUILD)/vm/%/initrd: tests/vm/prepare tests/vm/init
	tests/vm/prepare $(VM_PACKAGE_$*) $(@D)

test-vm-%: $(BUILD)/vm/%/initrd all
	@tests/vm/run $(<D) env SNAG=$(abspath $(BUILD)/snag) SNAG_TEST_TIMEOUT=600 SNAG_KILL_TRIALS=20 sh -c \
		'uname -r && $$SNAG check && exec "$$@"' sh $(PYTHON) -B -m pytest --timeout=1200 $(VM_TESTS) $(PYTEST_FLAGS)
