# Installing, and the Debian package.
SHARE = $(DESTDIR)$(PREFIX)/share
BASH_COMPLETION = $(SHARE)/bash-completion/completions/snag
ZSH_FUNCTIONS ?= site-functions
ZSH_COMPLETION = $(SHARE)/zsh/$(ZSH_FUNCTIONS)/_snag
PUSH_UNIT = $(DESTDIR)$(PREFIX)/lib/systemd/system/snag-push.service

.PHONY: install uninstall deb
install: $(BUILD)/snag install-publish
	install -D $< $(DESTDIR)$(PREFIX)/bin/snag
	$(PYTHON) -B user/packaging/man_page.py $(abspath $<) $(PREFIX) < docs/snag.1.in > $(BUILD)/snag.1
	install -D -m 644 $(BUILD)/snag.1 $(SHARE)/man/man1/snag.1
	install -D -m 644 user/packaging/completion.bash $(BASH_COMPLETION)
	install -D -m 644 user/packaging/completion.zsh $(ZSH_COMPLETION)
	install -D -m 644 -t $(SHARE)/snag/schemas $(SCHEMAS)
	sed 's|@PREFIX@|$(PREFIX)|' user/packaging/snag-push.service.in > $(BUILD)/snag-push.service
	install -D -m 644 $(BUILD)/snag-push.service $(PUSH_UNIT)
	for page in $(wildcard README.md CHANGELOG.md docs/*.md docs/*.svg docs/*.png docs/*.yaml); do \
		install -D -m 644 $$page $(SHARE)/doc/snag/$$page || exit; \
	done

uninstall: uninstall-publish
	rm -f $(DESTDIR)$(PREFIX)/bin/snag $(SHARE)/man/man1/snag.1 $(BASH_COMPLETION) $(ZSH_COMPLETION) $(PUSH_UNIT)
	rm -rf $(SHARE)/snag $(SHARE)/doc/snag

DEB_WORK := $(abspath $(BUILD))/deb
DEB_ROOT := $(DEB_WORK)/debian/snag
DEB_BINARIES := $(DEB_ROOT)/usr/bin/snag $(DEB_ROOT)/usr/lib/$(PUBLISH_SONAME)
DEB_MAINTAINER ?= $(shell id -un) <$(shell id -un)@$(shell hostname)>

# dpkg-shlibdeps works out the dependencies, and wants to find a debian/control, however empty. It cannot see
# libcurl, which is loaded only for --push, so control.in names that.
deb: all
	rm -rf $(DEB_WORK)
	$(MAKE) --silent install DESTDIR=$(DEB_ROOT) PREFIX=/usr LIBDIR=/usr/lib ZSH_FUNCTIONS=vendor-completions
	strip --strip-debug $(DEB_BINARIES)
	gzip -9n $(DEB_ROOT)/usr/share/man/man1/snag.1
	install -d $(DEB_ROOT)/DEBIAN
	install -t $(DEB_ROOT)/DEBIAN user/packaging/postinst user/packaging/prerm
	echo 'activate-noawait ldconfig' > $(DEB_ROOT)/DEBIAN/triggers
	cd $(DEB_WORK) && touch debian/control && depends=$$(dpkg-shlibdeps -O $(DEB_BINARIES)) && \
		sed -e 's/@VERSION@/$(VERSION)/; s/@MAINTAINER@/$(DEB_MAINTAINER)/' \
		-e "s/@ARCHITECTURE@/$$(dpkg --print-architecture)/; s/@SIZE@/$$(du -sk $(DEB_ROOT) | cut -f1)/" \
		-e "s/@DEPENDS@/$${depends#*=}/" $(CURDIR)/user/packaging/control.in > $(DEB_ROOT)/DEBIAN/control
	dpkg-deb --root-owner-group --build $(DEB_ROOT) $(BUILD)
