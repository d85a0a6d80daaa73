#include "runtime/cores.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static unsigned allowed_cores(void)
{
    cpu_set_t sets[8]; /* the call fails unless there is room for every CPU of the machine */
    if (sched_getaffinity(0, sizeof sets, sets) != 0)
        return 1;
    return (unsigned)CPU_COUNT_S(sizeof sets, sets);
}

/* The number in one of the first two fields of a file, or 0, as for "max". */
static double read_field(const char *root, const char *group, const char *name, int field)
{
    char path[PATH_MAX], fields[2][32] = {"", ""};
    snprintf(path, sizeof path, "%s%s/%s", root, group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    int count = fscanf(file, "%31s %31s", fields[0], fields[1]);
    fclose(file);
    return field < count ? strtod(fields[field], NULL) : 0;
}

static double group_quota(const char *group, bool version_2)
{
    const char *root = version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    double quota = read_field(root, group, version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    if (quota <= 0)
        return INFINITY;
    return quota / (version_2 ? read_field(root, group, "cpu.max", 1)
                              : read_field(root, group, "cpu.cfs_period_us", 0));
}

/* Ancestors limit a group too. And a container may see its own group mounted as the root, under a
 * name that leads nowhere: the walk ends there as well. */
static double lineage_quota(char *group, bool version_2)
{
    double cores = group_quota(group, version_2);
    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        cores = fmin(cores, group_quota(group, version_2));
    }
    return cores;
}

static bool lists_cpu(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

static double quota_cores(void)
{
    double cores = INFINITY;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return cores;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) { /* "id:controllers:group"; version 2 lists none */
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (!group)
            continue;
        bool version_2 = !*controllers;
        if (version_2 || lists_cpu(controllers))
            cores = fmin(cores, lineage_quota(group, version_2));
    }
    fclose(file);
    return cores;
}

unsigned kp_count_cores(void)
{
    return (unsigned)fmax(1, fmin(allowed_cores(), ceil(quota_cores())));
}
