/* The words for what a kernel reports. */
#ifndef KP_RUNTIME_FAULT_H
#define KP_RUNTIME_FAULT_H

#include "base/error.h"
#include "ir/abi.h"

/* The arguments are those of kp_rt_fault. */
void kp_describe_fault(KpError *error, const KpPosition *position, KpFault fault,
                       const KpScalar *values, uint32_t value_count);

#endif
