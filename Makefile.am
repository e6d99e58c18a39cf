AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/src $(DEPS_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
LDADD = libringcached.a $(DEPS_LIBS) -lm
UNIT_LDADD = $(LDADD) $(CMOCKA_LIBS)

noinst_LIBRARIES = libringcached.a
libringcached_a_SOURCES =
bin_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
TESTS =
EXTRA_DIST =

include src/base/part.am
include src/model/part.am
include src/proto/part.am
include src/store/part.am
include src/ring/part.am
include src/quorum/part.am
include src/repair/part.am
include src/net/part.am
include src/daemon/part.am
include src/ctl/part.am
include t/sim/part.am
include t/bench/part.am
