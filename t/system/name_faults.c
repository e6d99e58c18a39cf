/*
 * Preloaded into a node, this is the name server of the domain .test. The file $NAME_FAULTS/NAME
 * holds "MILLISECONDS ADDRESS": how long a lookup takes, and its answer. Without the file, the
 * lookup fails as it does when no server answers.
 */
#include <dlfcn.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai)
{
    __typeof__(getaddrinfo) *real;
    *(void **)&real = dlsym(RTLD_NEXT, "getaddrinfo");
    const char *domain = name ? strrchr(name, '.') : NULL;
    if (!domain || strcmp(domain, ".test") != 0 || (req && req->ai_flags & AI_NUMERICHOST))
        return real(name, service, req, pai);

    char path[PATH_MAX], line[128], *address;
    snprintf(path, sizeof path, "%s/%s", getenv("NAME_FAULTS"), name);
    FILE *file = fopen(path, "re");
    if (!file)
        return EAI_AGAIN;
    const char *found = fgets(line, sizeof line, file);
    fclose(file);
    if (!found)
        return EAI_AGAIN;
    long delay_ms = strtol(line, &address, 10);
    nanosleep(&(struct timespec){delay_ms / 1000, delay_ms % 1000 * 1000000}, NULL);
    return real(address + 1, service, req, pai);
}
