# A daemon whose teams are fibres, run in shuffled order between barriers, and the tests that it runs.

FIBRES_SEED ?= 1
FIBRES_TESTS ?= $(addprefix tests/test_,$(addsuffix .py,lanes streams job_life job_endings running_jobs parking steps \
	ops ops_interface example_ops programs crews nn_layers nn_ops knn index index_search index_exact)) tests/fibres/barriers.py
WITH_FIBRES = FIBRES=yes CUDA=no BUILD=$(BUILD)/fibres

.PHONY: test-fibres
test-fibres:
	@mk/packages.sh install build test
	@$(AGAIN) $(WITH_FIBRES) all
	@GPUCOMM_BUILD=$(abspath $(BUILD)/fibres) GPUCOMM_BACKEND=cpu GPUCOMM_FIBRES_SEED=$(FIBRES_SEED) \
		GPUCOMM_DEADLINE_FACTOR=4 $(PYTHON) -m pytest $(FIBRES_TESTS) -q -rfEs -m 'not slow' $(PYTEST_FLAGS)

ifeq ($(FIBRES),yes)
$(BUILD)/obj/tests/fibres/wrap.o: tests/fibres/fibre.h tests/fibres/op.h
$(BUILD)/opgen $(BUILD)/gpucommd: $(BUILD)/obj/tests/fibres/wrap.o
$(BUILD)/opgen $(BUILD)/gpucommd: private ALL_LDFLAGS += -Wl,--wrap=signature_wrap
$(BUILD)/gpucommd: $(call objects,tests/fibres/schedule.c tests/fibres/worker.c)
$(BUILD)/gpucommd: private ALL_LDFLAGS += -Wl,--wrap=worker_run_team
endif
