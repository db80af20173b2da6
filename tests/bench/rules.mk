.PHONY: bench

$(BUILD)/bench/empty_probe: $(BUILD)/obj/tests/bench/empty_probe.o $(BUILD)/libsnag.a
	@mkdir -p $(@D)
	@$(CC) $^ $(LIBS) -o $@

$(BUILD)/bench/calls: tests/bench/calls.c
	@mkdir -p $(@D)
	$(CC) -O2 -g -fcf-protection=none -pthread $< -o $@

$(BUILD)/py-spy/bin/py-spy:
	micromamba create -q -y -p $(abspath $(BUILD))/py-spy -c conda-forge py-spy

bench: $(BUILD)/snag $(BUILD)/bench/empty_probe $(BUILD)/bench/calls $(BUILD)/py-spy/bin/py-spy
	SNAG=$(abspath $<) PYTHONPATH=tests/system $(PYTHON) -B tests/bench/run.py $(abspath $(BUILD))/bench $(BENCH_FLAGS)

.PHONY: bench-vm
bench-vm: $(BUILD)/snag $(BUILD)/bench/calls $(BUILD)/vm/6.12/initrd
	@tests/vm/run $(BUILD)/vm/6.12 env SNAG=$(abspath $<) SNAG_TEST_TIMEOUT=600 PYTHONPATH=tests/system sh -c \
		'cp $(BUILD)/bench/calls /tmp && mount -t tracefs tracefs /sys/kernel/tracing && exec "$$@"' sh \
		$(PYTHON) -B tests/bench/run.py /tmp perf_probe $(BENCH_FLAGS)

.PHONY: bench-jit
bench-jit: $(BUILD)/snag $(BUILD)/cpython3.12/bin/python3
	SNAG_PYTHON312=$(abspath $(lastword $^)) SNAG=$(abspath $<) PYTHONPATH=tests/system $(PYTHON) -B tests/bench/jit_table.py $(BENCH_FLAGS)
