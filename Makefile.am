AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/src -I$(srcdir)/t $(DEPS_CFLAGS)
WARNINGS = -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
AM_CFLAGS = -std=c11 -pthread $(WARNINGS) $(MODE_CFLAGS)
AM_LDFLAGS = $(MODE_LDFLAGS)
ARFLAGS = cr
LDADD = libringcached.a $(DEPS_LIBS) -lm
UNIT_LDADD = $(LDADD) $(CMOCKA_LIBS)

# Each part.am adds its own directory's share to these.
noinst_LIBRARIES = libringcached.a
libringcached_a_SOURCES =
bin_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
TESTS =
THREADED_TESTS =
BUILT_SOURCES =
CLEANFILES = $(EXTRA_PROGRAMS)
EXTRA_DIST = bootstrap doc .ci .clang-format .clang-tidy .flake8 mypy.ini

include src/base/part.am
include src/model/part.am
include src/proto/part.am
include src/ram/part.am
include src/store/part.am
include src/table/part.am
include src/disk/part.am
include src/ring/part.am
include src/core/part.am
include src/log/part.am
include src/textfile/part.am
include src/loop/part.am
include src/net/part.am
include src/turn/part.am
include src/pool/part.am
include src/front/part.am
include src/client/part.am
include src/peer/part.am
include src/options/part.am
include src/admin/part.am
include src/daemon/part.am
include src/ctl/part.am
include packaging/part.am
include t/part.am
include t/sim/part.am
include t/bench/part.am
include t/fuzz/part.am

# Whole directories are distributed, and Python leaves its caches in them.
dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -r {} +
