AC_INIT([ringcached], [0.2.0])
AC_CONFIG_SRCDIR([src/core/node/node.h])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB
AM_MISSING_PROG([HELP2MAN], [help2man])
AC_ARG_VAR([PYTHON], [the interpreter for tests @<:@/usr/bin/python3@:>@])
: "${PYTHON:=/usr/bin/python3}"

PKG_CHECK_MODULES([DEPS], [libevent libevent_pthreads libevent_openssl openssl liblz4 libxxhash
                           jansson libsystemd libcrypt wiredtiger libcurl >= 7.87])
PKG_CHECK_MODULES([CURSES], [ncursesw])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [], [AC_MSG_WARN([make check needs cmocka])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make compiler warnings errors])])
AC_ARG_ENABLE([lto], [AS_HELP_STRING([--enable-lto], [optimise across files when linking])])
AC_ARG_ENABLE([sanitizer],
              [AS_HELP_STRING([--enable-sanitizer=address|thread|fuzzer],
                              [address includes UBSan; fuzzer adds libFuzzer and needs clang])],
              [], [enable_sanitizer=no])

# Sanitizers replace the hardening, whose fortified calls would go around their interceptors.
# The fuzzer does without clang's pointer check, which unlike gcc's objects to NULL + 0.
memory_checks="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"
AS_CASE([$enable_sanitizer],
        [no], [MODE_CFLAGS="-D_FORTIFY_SOURCE=2 -fstack-protector-strong -fstack-clash-protection"
               MODE_LDFLAGS="-Wl,-z,relro,-z,now"],
        [address], [MODE_CFLAGS=$memory_checks],
        [thread], [MODE_CFLAGS=-fsanitize=thread],
        [fuzzer], [MODE_CFLAGS="$memory_checks -fsanitize=fuzzer-no-link -fno-sanitize=pointer-overflow"],
        [AC_MSG_ERROR([--enable-sanitizer takes address, thread or fuzzer])])
# A sanitizer brings its own allocator.
AS_IF([test "$enable_sanitizer" = no],
      [PKG_CHECK_MODULES([JEMALLOC], [jemalloc])
       AC_DEFINE([HAVE_JEMALLOC], [1], [ringcached is linked with jemalloc])])
AS_IF([test "$enable_lto" = yes], [MODE_CFLAGS="$MODE_CFLAGS -flto=auto"])
AS_IF([test "$enable_werror" = yes], [MODE_CFLAGS="$MODE_CFLAGS -Werror"])
AC_SUBST([MODE_CFLAGS])
AC_SUBST([MODE_LDFLAGS])
AM_CONDITIONAL([LTO], [test "$enable_lto" = yes])
AM_CONDITIONAL([LIBFUZZER], [test "$enable_sanitizer" = fuzzer])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
