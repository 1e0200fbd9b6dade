# A copy of the daemon whose allocations a test can fail.

FAILING_CALLS := $(shell sed -n 's/^WRAP.\([a-z_]*\),.*/\1/p' tests/failing/allocations.c)

test-programs: $(BUILD)/failing/gpucommd

$(BUILD)/failing/gpucommd: private ALL_LDFLAGS += $(foreach name,$(FAILING_CALLS),-Xlinker --wrap=$(name))
$(BUILD)/failing/gpucommd: $(BUILD)/obj/tests/failing/allocations.o $(DAEMON_OBJECTS) $(BUILD)/obj/proto.a
	$(call link,$(DAEMON_LIBS))
