# Tests: C programs in tests/unit/, pytest on both back ends, sanitizers and fuzzers.

PYTHON ?= /usr/bin/python3
FUZZ_SECONDS ?= 10
UNITS ?= $(basename $(notdir $(wildcard tests/unit/*.c)))
FUZZERS ?= $(basename $(notdir $(wildcard tests/fuzz/*.c)))
BACKENDS ?= cpu $(if $(filter yes,$(CUDA)),cuda)
TEST_MARKS ?= not slow
HAS_CARD = ls /dev/nvidia[0-9]* >/dev/null 2>&1
# Make reads the libraries' flags as it starts, so whatever follows an installation is a make of its own.
AGAIN = $(MAKE) $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

.PHONY: demo test test-slow test-asan test-ubsan test-tsan check unit test-programs fuzz fuzz-run model

demo:
	@mk/packages.sh install build
	@$(AGAIN) all
	@PATH="$(abspath $(BUILD)):$$PATH" GPUCOMM_BUILD=$(abspath $(BUILD)) \
		$(if $(filter yes,$(CUDA)),,GPUCOMM_BACKEND=cpu) examples/demo.sh

test:
	@mk/packages.sh install build test
	@$(AGAIN) test-programs
	@$(MAKE) check

test-slow:
	@$(MAKE) test TEST_MARKS=slow UNITS=

# Under a sanitizer gcc warns of paths that only its own instrumentation has, so warnings are not errors here.
SANITIZED = CUDA=no WERROR= BACKENDS=cpu CFLAGS='-O1 -g' GPUCOMM_DEADLINE_FACTOR=4
test-asan test-ubsan:
	@$(MAKE) test $(SANITIZED) BUILD=$(BUILD)/asan SANITIZE=address,undefined
test-tsan:
	@$(MAKE) test $(SANITIZED) BUILD=$(BUILD)/tsan SANITIZE=thread

# Everything that the tests run. Other files of mk/ add to it.
test-programs: all $(UNITS:%=$(BUILD)/tests/unit/%)
# The fuzzers call inner functions, so they are compiled here too, where a changed signature shows at once.
test-programs: $(FUZZERS:%=$(BUILD)/obj/tests/fuzz/%.o)

check: test-programs unit
	@set -e; for backend in $(BACKENDS); do \
		if [ $$backend = cuda ] && ! $(HAS_CARD); then \
			echo 'SKIPPED the tests on the cuda back end: this machine has no NVIDIA card'; continue; fi; \
		echo "Tests on the $$backend back end"; \
		marks='$(TEST_MARKS)'; [ $$backend = cpu ] || marks="($$marks) and not host"; \
		GPUCOMM_BUILD=$(abspath $(BUILD)) GPUCOMM_BACKEND=$$backend GPUCOMM_SANITIZE=$(SANITIZE) \
			$(PYTHON) -m pytest tests -q -rfEs -m "$$marks" $(PYTEST_FLAGS); \
	done
	@$(if $(filter yes,$(CUDA)),,echo 'SKIPPED the tests on the cuda back end, which this build does not have')

unit: $(UNITS:%=$(BUILD)/tests/unit/%)
	@set -e; for program in $^; do echo "  RUN     $$program"; $$program; done

# A test program takes what it needs from the clients' code if it includes a client's header, else from the daemon's.
# The two sides may use one name for different things.
$(BUILD)/obj/client.a: $(filter-out %/main.o,$(LIB_OBJECTS) $(CLI_OBJECTS))
$(BUILD)/obj/daemon.a: $(filter-out %/main.o,$(DAEMON_OBJECTS))
side_of = $(if $(shell grep -ls 'include "client/' $1),client,daemon)

.SECONDEXPANSION:
$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(BUILD)/obj/$$(call side_of,tests/$$*.c).a $(BUILD)/obj/proto.a
	$(call link,$(DAEMON_LIBS))

$(BUILD)/tests/fuzz/%: private ALL_LDFLAGS += -fsanitize=fuzzer

FUZZING = CC=clang CUDA=no CFLAGS='-O1 -g' BUILD=$(BUILD)/fuzz SANITIZE=fuzzer-no-link,address,undefined
fuzz:
	@mk/packages.sh install build fuzz
	@$(AGAIN) $(FUZZING) $(FUZZERS:%=$(BUILD)/fuzz/tests/fuzz/%)
	@$(MAKE) $(FUZZING) fuzz-run

# Beside tests/fuzz/NAME.c there may be NAME.dict, seeds in NAME/, and NAME.py to write seeds that are not text.
# Findings stay in the build folder.
fuzz-run: $(FUZZERS:%=fuzz-run-%)
fuzz-run-%: $(BUILD)/tests/fuzz/%
	@mkdir -p $(BUILD)/corpus/$*
	@$(if $(wildcard tests/fuzz/$*.py),$(PYTHON) tests/fuzz/$*.py $(BUILD)/corpus/$*)
	@$< -max_total_time=$(FUZZ_SECONDS) -timeout=20 -artifact_prefix=$(BUILD)/$*- \
		$(addprefix -dict=,$(wildcard tests/fuzz/$*.dict)) $(BUILD)/corpus/$* $(wildcard tests/fuzz/$*/) \
		>$(BUILD)/$*.log 2>&1 || { tail -n 60 $(BUILD)/$*.log; exit 1; }
	@echo "  FUZZ    $*: $$(tail -n 1 $(BUILD)/$*.log)"

model:
	@mk/packages.sh install model
	@tests/model/check.sh $(BUILD)/model tests/model/*.pml
