/* What map() needs to know of an input or an output, whichever kind of array or value it is. */
#ifndef KP_PYEXT_MAP_OPERAND_H
#define KP_PYEXT_MAP_OPERAND_H

#include "arrays/array.h"

typedef struct KpMapOperand {
    PyObject *object;           /* owned. Another library's array has become one of ours */
    PyObject *device;           /* borrowed; NULL unless it is an array */
    KpType type;                /* as a parameter; for a Python number, its default one */
    KpType array;               /* that of a plain array of its elements and axes, or KP_VOID */
    int64_t shape[KP_MAX_RANK]; /* 0 beyond the rank */
    bool is_literal, is_foreign;
} KpMapOperand;

/* Each fills `operand`, and holds nothing if it fails. */
bool kp_read_map_input(KpState *state, PyObject *given, uint32_t index, KpMapOperand *operand);
/* Another library's last axes are taken as `element`. */
bool kp_read_map_output(KpState *state, PyObject *given, KpType element, KpMapOperand *operand);

/* Makes an array a plain copy of itself on `device`, through which derivatives flow. */
bool kp_copy_map_operand(KpState *state, KpMapOperand *operand, PyObject *device);

/* These three give 1 or 0, or -1 on failure. They look into structs and indirect arrays. */
int kp_holds_gradient(KpState *state, PyObject *object);
/* Whether an open tape or forward mode is taking a derivative through it. */
int kp_is_traced(KpState *state, PyObject *object);
/* Whether a store to `output` can change what `other` reads, or if `is_output` its elements. */
int kp_clobbers(KpState *state, const KpMapOperand *output, const KpMapOperand *other,
                bool is_output);

/* Whether each element of one is the same element of the other, and no other. */
bool kp_is_element_for_element(const KpMapOperand *a, const KpMapOperand *b);
/* Whether a plain array's strides may give two indices the same memory. */
bool kp_may_repeat_elements(const KpMapOperand *operand);

#endif
