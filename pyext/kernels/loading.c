#include "kernels/loading.h"

#include "devices/device.h"
#include "functions/host.h"
#include "kernels/variant.h"

/* Only the variant that nearly every launch takes: all three would treble the time. */
PyObject *kp_load_kernel(PyObject *self, PyObject *name)
{
    KpState *state = kp_state_of(self);
    KpKernel *kernel = (KpKernel *)self;
    PyObject *device = kp_find_device(state, name);
    KpBuild *build = device ? kp_current_build(state, kernel, kp_cuda_of(device)) : NULL;
    bool done = build && kp_ready_variant(state, kernel, build, KP_VARIANT_DENSE);
    kp_build_release(build);
    return kp_none_if(done);
}

PyObject *kp_kernel_facts(PyObject *self, PyObject *unused)
{
    (void)unused;
    KpKernel *kernel = (KpKernel *)self;
    if (!kp_refresh_kernel(kp_state_of(self), kernel))
        return NULL;
    KpOptions options = kernel->settings.code;
    KpArena arena = {0};
    KpFacts facts = {0};
    PyObject *list = kp_preview_facts(kernel, &options, &arena, &facts) ? PyList_New(0) : NULL;
    for (uint32_t index = 0; list && index < facts.count; index++) {
        PyObject *fact =
            Py_BuildValue("(yy)", facts.items[index].subject, facts.items[index].value);
        if (!fact || PyList_Append(list, fact) < 0)
            Py_CLEAR(list);
        Py_XDECREF(fact);
    }
    kp_arena_free(&arena);
    return list;
}
