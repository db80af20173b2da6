# flatc parses each schema, and generate.py writes C from what it understood.
SCHEMAS := $(wildcard schemas/*.fbs)
GENERATED_HEADERS += $(SCHEMAS:schemas/%=$(GENERATED)/%.h)
GENERATED_SOURCES += $(SCHEMAS:schemas/%=$(GENERATED)/%.c)

vpath %.fbs schemas

$(GENERATED)/%.bfbs: %.fbs $(SCHEMAS)
	@mkdir -p $(@D)
	flatc --binary --schema --bfbs-filenames $(<D) -o $(@D) $<

$(GENERATED)/%.fbs.h $(GENERATED)/%.fbs.c: $(GENERATED)/%.bfbs schemas/generate.py schemas/reflection.py
	$(PYTHON) -B schemas/generate.py $<
