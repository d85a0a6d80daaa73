/* A kernel's parameters as its code takes them: a struct that holds arrays is one parameter for
 * each of its leaves (see kp_each_leaf), and anything else is its own leaf. */
#ifndef KP_PYEXT_LEAVES_H
#define KP_PYEXT_LEAVES_H

#include "functions/decorated.h"

typedef struct KpLeaves {
    uint32_t count;
    const KpType *types;
    const char *const *names; /* "s.a.b" */
    /* Each begins a message: "member `a.b` of parameter `s` of kernel `step`". */
    const char *const *labels;
    const uint32_t *first; /* by parameter: the index of its first leaf */
    bool has_members;      /* if not, the leaves are the parameters */
} KpLeaves;

/* Raises a compile error past the limits of ir/abi.h. The lists last as long as `kernel`. */
bool kp_list_leaves(KpDecorated *kernel, KpLeaves *leaves);

#endif
