# libsnag-publish, with which a runtime announces its code. It needs only libc.
SOURCES += registry/publish/range_object.c
