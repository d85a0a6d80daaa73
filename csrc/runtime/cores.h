#ifndef KP_RUNTIME_CORES_H
#define KP_RUNTIME_CORES_H

/* How many threads can run at once, given the calling thread's affinity and the CPU quotas of its
 * control groups. At least 1. Reads files, so keep the answer. Thread-safe. */
unsigned kp_count_cores(void);

#endif
