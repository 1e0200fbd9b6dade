# The op compiler as a program of its own, for tests/test_compile.py.
test-programs: $(BUILD)/tests/tools/opcompile

# daemon/signature/pack.c, which opgen is linked with, calls it.
$(BUILD)/opgen: $(BUILD)/obj/daemon/net/pack.o
