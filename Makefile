# Builds the daemon, the library and the command line. `make help` lists the targets and variables.
# Tests, checks and installation are in mk/.

BUILD ?= build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
OBJCOPY ?= objcopy
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
# Empty if there is an nvcc that can build the worker.
NVCC_FAULT = $(if $(NVCC),$(shell $(NVCC) --version 2>/dev/null | \
	sed -nE 's/.*release (([0-9]|1[01])\.[0-9]+).*/nvcc is from CUDA \1 and the worker needs 12.0 or later/p'),nvcc was not found)
ifndef CUDA
CUDA := $(if $(NVCC_FAULT),no,yes)
endif
VERSION := $(shell sed -n 's/.*WIRE_RELEASE "\(.*\)"/\1/p' proto/wire.h)
SONAME := libgpucomm.so.1

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all daemon lib cli images clean help FORCE
all: daemon lib cli

# Each recipe says in one line what it makes; V=1 shows its commands instead.
Q := $(if $(V),,@)
making = @mkdir -p $(@D)$(if $(V),, && printf '  %-7s %s\n' $1 $@)
sources = $(sort $(shell find $1 -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$1)
# Leaves the target's time alone unless its text changes.
define record
@mkdir -p $(@D) && printf '%s\n' '$(subst ','\'',$1)' >$@.new
@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi
endef

# Libraries. msgpack-c changed its pkg-config name in version 6.
package = $(shell $(PKG_CONFIG) $1 2>/dev/null)
MSGPACK := $(if $(call package,--modversion msgpack-c),msgpack-c,msgpack)
DAEMON_PACKAGES := $(MSGPACK) libuv libsystemd inih zlib libbsd sqlite3
PACKAGE_CFLAGS := $(call package,--cflags $(DAEMON_PACKAGES)) $(call package,--cflags jansson)
CLIENT_LIBS := $(call package,--libs $(MSGPACK)) -lm
CLI_LIBS := $(CLIENT_LIBS) $(call package,--libs jansson)
DAEMON_LIBS := $(call package,--libs $(DAEMON_PACKAGES)) -ldl -lm

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wundef -Wvla -Wstrict-prototypes -Wmissing-prototypes \
	-Wpointer-arith -Wwrite-strings $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
ALL_CFLAGS = -std=c11 -D_GNU_SOURCE -I. -pthread $(PACKAGE_CFLAGS) $(WARNINGS) $(SANITIZERS) $(CPPFLAGS) $(CFLAGS)
ALL_LDFLAGS = -pthread -Wl,--as-needed $(SANITIZERS) $(CFLAGS) $(LDFLAGS)
OP_CFLAGS := -O3 -fno-strict-aliasing -fno-math-errno

# The file kernels/ops/nn/dense.cu is the op nn.dense, and has the stem nn/dense.
OP_FILES := $(sort $(wildcard kernels/ops/*.cu kernels/ops/*/*.cu)) kernels/move.cu
op_stem = $(patsubst ops/%,%,$(1:kernels/%.cu=%))
OPS := $(call op_stem,$(OP_FILES))
PROTO_OBJECTS := $(call objects,$(call sources,proto))
LIB_OBJECTS := $(call objects,$(call sources,client/lib))
CLI_OBJECTS := $(call objects,$(call sources,client/cli))
DAEMON_SOURCES := $(call sources,daemon kernels)

ifeq ($(CUDA),yes)
# nvcc knows where its headers and libraries are, which differs between NVIDIA's and a distribution's toolkit.
nvcc_paths = $(shell $(NVCC) -dryrun -E -x cu /dev/null 2>&1 | sed -n 's/^.. $1=//p' | tr -d '"')
CUDA_CFLAGS := -DHAVE_CUDA $(patsubst -I%,-isystem %,$(call nvcc_paths,INCLUDES))
CUDA_LIBS := $(filter-out %/stubs,$(call nvcc_paths,LIBRARIES)) -lcudart_static -lstdc++ -ldl -lrt
DAEMON_LIBS += $(CUDA_LIBS)
ifndef CUDA_ARCHS
CUDA_ARCHS := $(filter $(patsubst sm_%,%,$(shell $(NVCC) --list-gpu-code)),75 80 90 100 103 120)
endif
# A card runs the machine code of an older one of its generation, but nvJitLink refuses some of sm_100's for sm_103.
# The two share the compiler's first half.
CUDA_MACHINES := $(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch:103=100),code=sm_$(arch))
# The PTX serves every card that has no machine code here. Those are all newer than sm_75, and must get the calling
# convention that kernels/tile.h gives them.
CUDA_GENCODE := $(CUDA_MACHINES) -gencode arch=compute_80,code=compute_80
IMAGE_FLAGS = -fatbin -rdc=true -maxrregcount=64 -I. $(CUDA_GENCODE) $(if $(WERROR),-Werror all-warnings) $(NVCCFLAGS)
RELOCATABLE_IMAGES := $(BUILD)/image/worker.fatbin $(OPS:%=$(BUILD)/image/ops/%.fatbin)
IMAGES := $(RELOCATABLE_IMAGES) $(BUILD)/image/linked.fatbin
else
DAEMON_SOURCES := $(filter-out daemon/device/cuda/%,$(DAEMON_SOURCES))
endif
DAEMON_OBJECTS := $(call objects,$(DAEMON_SOURCES)) $(OPS:%=$(BUILD)/obj/ops/%.o)

daemon: $(BUILD)/flags/daemon $(BUILD)/gpucommd
lib: $(BUILD)/$(SONAME) $(BUILD)/libgpucomm.so $(BUILD)/libgpucomm.a
cli: $(BUILD)/gpucomm
images: $(IMAGES)

# A change of compiler or flags rebuilds what it affects.
$(BUILD)/flags/host: FORCE
	@mk/packages.sh check '$(CC)' '$(PKG_CONFIG)' $(MSGPACK)
	$(call record,$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS))
$(BUILD)/flags/daemon: FORCE
	@mk/packages.sh check '$(CC)' '$(PKG_CONFIG)' $(DAEMON_PACKAGES) $(if $(filter daemon,$(MAKECMDGOALS)),,jansson)
	$(call record,$(CUDA_CFLAGS))
$(BUILD)/flags/cli: FORCE
	@mk/packages.sh check '$(CC)' '$(PKG_CONFIG)' jansson
	$(call record,$(CLI_LIBS))
$(BUILD)/flags/image: FORCE
	$(call record,$(NVCC) $(IMAGE_FLAGS))

$(BUILD)/obj/%.o: %.c $(BUILD)/flags/host
	$(call making,CC)
	$(Q)$(CC) $(ALL_CFLAGS) $(OBJECT_CFLAGS) -MMD -MP -c -o $@ $<

$(PROTO_OBJECTS) $(LIB_OBJECTS): private OBJECT_CFLAGS += -fPIC -fno-semantic-interposition
$(DAEMON_OBJECTS): private OBJECT_CFLAGS += $(CUDA_CFLAGS)
$(BUILD)/obj/kernels/host.o: private OBJECT_CFLAGS += -fno-strict-aliasing
$(DAEMON_OBJECTS): $(BUILD)/flags/daemon
$(CLI_OBJECTS): $(BUILD)/flags/cli

$(BUILD)/obj/proto.a: $(PROTO_OBJECTS)
$(BUILD)/obj/%.a:
	$(call making,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

define link
$(call making,LINK)
$(Q)$(CC) $(ALL_LDFLAGS) -o $@ $(filter %.o %.a,$^) $1 $(LDLIBS)
endef

# Built-in ops: opgen wraps each file as the daemon wraps a user's, and the result is both C and CUDA.
SIGNATURE_OBJECTS := $(call objects,$(call sources,daemon/ops/signature))
$(SIGNATURE_OBJECTS): $(wildcard kernels/tile.h kernels/op.h)
$(BUILD)/opgen: $(BUILD)/obj/tools/opgen.o $(SIGNATURE_OBJECTS) $(BUILD)/obj/proto.a
	$(call link,-lm)

# The text is replaced only if it differs, so that a new opgen alone does not run nvcc again.
vpath %.cu kernels/ops kernels
$(BUILD)/gen/ops/%.cu: %.cu $(BUILD)/opgen
	@mkdir -p $(@D)
	$(Q)$(BUILD)/opgen op_builtin_$(subst /,_,$*) $< >$@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

$(BUILD)/obj/ops/%.o: $(BUILD)/gen/ops/%.cu $(BUILD)/flags/host
	$(call making,CC)
	$(Q)$(CC) $(ALL_CFLAGS) $(OP_CFLAGS) -MMD -MP -x c -c -o $@ $<

$(BUILD)/image/ops/%.fatbin: $(BUILD)/gen/ops/%.cu $(BUILD)/flags/image
	$(call making,NVCC)
	$(Q)$(NVCC) $(IMAGE_FLAGS) -MMD -MP -MF $(@:.fatbin=.d) -MT $@ -o $@ $<

$(BUILD)/image/worker.fatbin: kernels/worker.cu $(BUILD)/flags/image
	$(call making,NVCC)
	$(Q)$(NVCC) $(IMAGE_FLAGS) -MMD -MP -MF $(@:.fatbin=.d) -MT $@ -o $@ $<

# With this the daemon starts on any driver of the toolkit's major version, and needs no linker.
$(BUILD)/image/linked.fatbin: $(RELOCATABLE_IMAGES) $(BUILD)/gen/builtin_ops.h
	$(call making,NVLINK)
	$(Q)$(NVCC) -dlink -fatbin -cudadevrt none $(CUDA_MACHINES) $(NVCCFLAGS) -o $@ $(RELOCATABLE_IMAGES)

builtin_entry = BUILTIN($(subst /,_,$1), "$(subst /,.,$1)", "$1", "$2")
$(BUILD)/gen/builtin_ops.h: FORCE
	$(call record,$(foreach file,$(OP_FILES),$(call builtin_entry,$(call op_stem,$(file)),$(file))))
$(BUILD)/obj/daemon/device/builtin.o: $(BUILD)/gen/builtin_ops.h $(OP_FILES) $(IMAGES)
$(BUILD)/obj/daemon/device/builtin.o: private OBJECT_CFLAGS += -I$(BUILD)/gen -DBUILTIN_IMAGES='"$(BUILD)/image"'

$(BUILD)/gpucommd: $(DAEMON_OBJECTS) $(BUILD)/obj/proto.a
	$(call link,$(DAEMON_LIBS))
ifneq ($(CUDA),yes)
	@echo '$@ has the cpu back end only: $(or $(NVCC_FAULT),CUDA=$(CUDA) was given).'
endif

# Both forms of the library come from one object, in which every name but gpucomm_* is local.
$(BUILD)/obj/libgpucomm.o: $(LIB_OBJECTS) $(BUILD)/obj/proto.a
	$(call making,LD)
	$(Q)$(LD) -r -o $@ $^
	$(Q)$(OBJCOPY) --wildcard --keep-global-symbol='gpucomm_*' $@

$(BUILD)/libgpucomm.a: $(BUILD)/obj/libgpucomm.o
	$(call making,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/$(SONAME): private ALL_LDFLAGS += -shared -Wl,-soname,$(SONAME) $(if $(SANITIZE),,-Wl,-z,defs) \
	-Wl,--version-script=client/lib/libgpucomm.map
$(BUILD)/$(SONAME): $(BUILD)/obj/libgpucomm.o client/lib/libgpucomm.map
	$(call link,$(CLIENT_LIBS))

$(BUILD)/libgpucomm.so: $(BUILD)/$(SONAME)
	$(Q)ln -sf $(SONAME) $@

$(BUILD)/gpucomm: $(CLI_OBJECTS) $(LIB_OBJECTS) $(BUILD)/obj/proto.a
	$(call link,$(CLI_LIBS))

clean:
	rm -rf $(BUILD)

help:
	@cat mk/help.txt

include $(wildcard mk/*.mk)
-include $(shell find $(BUILD)/obj $(BUILD)/image -name '*.d' 2>/dev/null)
