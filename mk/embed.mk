# Programs that use libgpucomm as its users do: the example, and the scenarios that tests/test_lib.py runs.

LIB_SCENARIOS := $(basename $(filter-out tests/lib/scenario.c,$(wildcard tests/lib/*.c)))
test-programs: $(BUILD)/examples/event_loop $(LIB_SCENARIOS:%=$(BUILD)/%)

$(BUILD)/obj/examples/embed/%.o: private OBJECT_CFLAGS += -Iclient/lib
$(BUILD)/examples/event_loop: $(BUILD)/obj/examples/embed/event_loop.o $(BUILD)/libgpucomm.a
	$(call link,$(CLIENT_LIBS) $(call package,--libs libuv))

$(LIB_SCENARIOS:%=$(BUILD)/%): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/obj/tests/lib/scenario.o $(BUILD)/libgpucomm.a
	$(call link,$(CLIENT_LIBS) $(SCENARIO_LDFLAGS))
$(BUILD)/tests/lib/memory: private SCENARIO_LDFLAGS = \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc
