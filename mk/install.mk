# Installation, the Debian package, and the test of that package under a real systemd.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
DOCDIR ?= $(DATADIR)/doc/gpucommd
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),/etc,$(PREFIX)/etc)
UNITDIR ?= $(PREFIX)/lib/systemd/system
# systemd finds user units under share/ both for the system's prefixes and for ~/.local.
USER_UNITDIR ?= $(if $(filter /usr,$(PREFIX)),/usr/lib,$(DATADIR))/systemd/user
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d
COMPLETIONDIR ?= $(DATADIR)/bash-completion/completions

MAN_PAGES := $(shell find client daemon -name '*.[1358]')
SYSTEM_UNITS := $(wildcard systemd/*.service systemd/*.socket)
USER_UNITS := $(wildcard systemd/user/*)
MANUAL := $(wildcard README.md docs/*.*) etc/gpucommd.conf systemd/sandbox.conf
EXAMPLES := $(shell find examples -type f -not -name '*.pyc' 2>/dev/null)
# The pkg-config file has placeholders; the units are written for the Debian package's paths.
FILL_IN = sed -e 's|@PREFIX@|$(PREFIX)|g; s|@LIBDIR@|$(LIBDIR)|g; s|@INCLUDEDIR@|$(INCLUDEDIR)|g' \
	-e 's|@VERSION@|$(VERSION)|g' \
	-e 's|=/usr/bin/gpucommd|=$(BINDIR)/gpucommd|; s|--config /etc/|--config $(SYSCONFDIR)/|'

# Every installed file, as a call of $1 with the way to place it, its source and its path.
define each_file
$(call $1,program,$(BUILD)/gpucommd,$(BINDIR)/gpucommd)
$(call $1,program,$(BUILD)/gpucomm,$(BINDIR)/gpucomm)
$(call $1,data,$(BUILD)/$(SONAME),$(LIBDIR)/$(SONAME))
$(call $1,link,$(SONAME),$(LIBDIR)/libgpucomm.so)
$(call $1,data,$(BUILD)/libgpucomm.a,$(LIBDIR)/libgpucomm.a)
$(call $1,data,client/lib/gpucomm.h,$(INCLUDEDIR)/gpucomm.h)
$(call $1,filled,client/lib/gpucomm.pc.in,$(LIBDIR)/pkgconfig/gpucomm.pc)
$(call $1,data,daemon/gpucommd.bash,$(COMPLETIONDIR)/gpucommd)
$(call $1,data,client/cli/gpucomm.bash,$(COMPLETIONDIR)/gpucomm)
$(call $1,data,systemd/gpucommd.sysusers,$(SYSUSERSDIR)/gpucommd.conf)
$(call $1,data,systemd/sandbox.conf,$(UNITDIR)/gpucommd.service.d/sandbox.conf)
$(call $1,data,systemd/sandbox.conf,$(UNITDIR)/gpucommd@.service.d/sandbox.conf)
$(foreach file,$(SYSTEM_UNITS),$(call $1,filled,$(file),$(UNITDIR)/$(notdir $(file))))
$(foreach file,$(USER_UNITS),$(call $1,filled,$(file),$(USER_UNITDIR)/$(notdir $(file))))
$(foreach file,$(MAN_PAGES),$(call $1,data,$(file),$(MANDIR)/man$(subst .,,$(suffix $(file)))/$(notdir $(file))))
$(foreach file,$(MANUAL) $(EXAMPLES),$(call $1,$(if $(filter %.sh,$(file)),program,data),$(file),$(DOCDIR)/$(file)))
endef

place_program = install -D -m 755 $1 $2
place_data = install -D -m 644 $1 $2
place_link = ln -sf $1 $2
place_filled = $(FILL_IN) $1 | install -D -m 644 /dev/stdin $2
define place
$(Q)$(call place_$1,$2,'$(DESTDIR)$3')

endef
define remove
$(Q)rm -f '$(DESTDIR)$3'

endef

.PHONY: install uninstall deb test-systemd

# The administrator's settings are neither overwritten nor uninstalled.
install: daemon lib cli
	$(call each_file,place)
	$(Q)test -e '$(DESTDIR)$(SYSCONFDIR)/gpucommd.conf' || \
		install -D -m 644 etc/gpucommd.conf '$(DESTDIR)$(SYSCONFDIR)/gpucommd.conf'
ifneq ($(DESTDIR),)
else ifeq ($(filter /usr /usr/local,$(PREFIX)),)
	@echo 'Installed under $(PREFIX). Run $(BINDIR)/gpucommd, or see $(DOCDIR)/docs/operating.md.'
else
	@echo 'Installed under $(PREFIX). To start the system service, as root:'
	@echo '  ldconfig && systemd-sysusers && systemctl daemon-reload && systemctl enable --now gpucommd'
endif

uninstall:
	$(call each_file,remove)

# The package is built in a copy of the tree, with Debian's flags, because dpkg writes beside the source.
DEB = $(BUILD)/deb/gpucommd_$(VERSION)_$(shell dpkg --print-architecture).deb
deb:
	@mk/packages.sh install build deb
	@rm -rf $(BUILD)/deb && mkdir -p $(BUILD)/deb/source
	@cp -a Makefile LICENSE $(wildcard README.md docs examples) client daemon debian etc kernels mk proto systemd tests \
		tools $(BUILD)/deb/source
	cd $(BUILD)/deb/source && MAKEFLAGS= dpkg-buildpackage --build=binary --no-sign
	@ls $(DEB)

test-systemd:
	@mk/packages.sh install guest
	@$(MAKE) deb BUILD=$(BUILD)/guest CUDA=no
	@$(MAKE) BUILD=$(BUILD)/guest run-guest

.PHONY: run-guest
run-guest:
	$(if $(filter 0,$(shell id -u)),,sudo) tests/systemd/run.sh $(BUILD) $(DEB)
