AC_INIT([ringcached], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall -Wno-portability])
AM_SILENT_RULES([yes])
AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB
PKG_CHECK_MODULES([DEPS], [libevent libevent_pthreads libevent_openssl openssl liblz4 libxxhash
                           jansson libsystemd wiredtiger])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [], [AC_MSG_WARN([make check needs cmocka])])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
