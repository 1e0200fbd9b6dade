# The tests that need models. Debian has no onnxscript, ONNX Runtime or tokenizers, so they come from PyPI, at fixed versions.

ONNX_ENV ?= $(BUILD)/onnx-env

.PHONY: test-onnx
$(ONNX_ENV)/installed: mk/onnx-requirements.txt
	@cmp -s $< $@ || { echo "Installing with pip into $(ONNX_ENV):" $$(cat $<) && \
		$(PYTHON) -m venv $(ONNX_ENV) && $(ONNX_ENV)/bin/pip install -q -r $< && cp $< $@; }

test-onnx:
	@mk/packages.sh install build test
	@$(AGAIN) all python bench-programs $(BUILD)/examples/score $(ONNX_ENV)/installed
	@set -e; for backend in $(BACKENDS); do \
		if [ $$backend = cuda ] && ! $(HAS_CARD); then \
			echo 'SKIPPED the tests of models on the cuda back end: this machine has no NVIDIA card'; continue; fi; \
		echo "Tests of models on the $$backend back end"; \
		marks=; [ $$backend = cpu ] || marks='not host'; \
		GPUCOMM_BUILD=$(abspath $(BUILD)) GPUCOMM_BACKEND=$$backend \
			$(ONNX_ENV)/bin/python -m pytest tests/models -q -rfEs -m "$$marks" $(PYTEST_FLAGS); \
	done

test-programs: $(BUILD)/examples/score
$(BUILD)/obj/examples/models/%.o: private OBJECT_CFLAGS += -Iclient/lib
$(BUILD)/examples/score: $(BUILD)/obj/examples/models/score.o $(BUILD)/libgpucomm.a
	$(call link,$(CLIENT_LIBS))
