/* How many CPUs this process may use, for the default of --threads. */
#ifndef OPTIONS_CPUS_H
#define OPTIONS_CPUS_H

/* By its affinity and its cgroups' quotas. At least 1. */
unsigned cpus_usable(void);
/*
 * The least quota of the cgroups that `listing` names and of their ancestors, rounded up to whole
 * CPUs; UINT_MAX if there is none. `listing` is as /proc/self/cgroup, `root` as /sys/fs/cgroup.
 */
unsigned cpus_of_cgroups(const char *listing, const char *root);

#endif
