# The op compiler and the linker as programs of their own, for tests/test_compile.py and tests/test_linking.py.
.PHONY: op-tools
test-programs: op-tools
op-tools: $(BUILD)/tests/tools/opcompile $(if $(filter yes,$(CUDA)),$(BUILD)/tests/tools/oplink)
$(BUILD)/obj/tests/tools/oplink.o: private OBJECT_CFLAGS += $(CUDA_CFLAGS)
