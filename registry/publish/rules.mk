# libsnag-publish, with which a runtime announces its code. It needs only libc. There is no static library, because
# readers look for one descriptor in each module, and a runtime may link another.
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
PUBLISH_SONAME := libsnag-publish.so.1
PUBLISH_LIBRARY := $(BUILD)/publish/$(PUBLISH_SONAME)

SOURCES += registry/publish/range_object.c

.PHONY: publish install-publish uninstall-publish
all test-system: publish
publish: $(PUBLISH_LIBRARY)

$(PUBLISH_LIBRARY): $(wildcard registry/publish/*.[ch] registry/publish/arch/*.h) registry/publish/symbols.map
	@mkdir -p $(@D)
	@echo "  ld $@"
	@$(CC) -std=gnu11 $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -fPIC -shared -pthread $(LDFLAGS) $(filter %.c,$^) -o $@ \
		-Wl,-soname,$(PUBLISH_SONAME),--version-script=registry/publish/symbols.map
	@ln -sf $(PUBLISH_SONAME) $(@D)/libsnag-publish.so

install-publish: $(PUBLISH_LIBRARY)
	install -D -m 644 $< $(DESTDIR)$(LIBDIR)/$(PUBLISH_SONAME)
	ln -sf $(PUBLISH_SONAME) $(DESTDIR)$(LIBDIR)/libsnag-publish.so
	install -D -m 644 registry/publish/snag_publish.h $(DESTDIR)$(PREFIX)/include/snag_publish.h
	sed 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@VERSION@|$(VERSION)|' registry/publish/snag-publish.pc.in | \
		install -D -m 644 /dev/stdin $(DESTDIR)$(LIBDIR)/pkgconfig/snag-publish.pc

uninstall-publish:
	rm -f $(addprefix $(DESTDIR)$(LIBDIR)/,$(PUBLISH_SONAME) libsnag-publish.so pkgconfig/snag-publish.pc) \
		$(DESTDIR)$(PREFIX)/include/snag_publish.h
