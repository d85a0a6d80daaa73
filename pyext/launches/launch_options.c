#include "launches/launch_options.h"

#include "errors.h"
#include "kernels/build.h"
#include "kernels/generic.h"
#include "launches/arguments.h"
#include "numpy_api.h"

bool kp_check_no_numpy(KpState *state, const KpKernel *kernel, uint32_t index, PyObject *argument)
{
    return !kernel->settings.no_numpy || !PyArray_Check(argument) ||
           kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "%s was given a NumPy array, which the option `no_numpy` forbids; convert it "
                    "with kernpkg.array(data)",
                    kernel->parameter_labels[index]);
}

bool kp_check_launch_for_numpy(KpState *state, const KpKernel *kernel, PyObject *inputs,
                               PyObject *outputs)
{
    KpReferences arguments;
    arguments.count = 0;
    Py_ssize_t given = 0;
    bool done = kp_gather_sequence(state, inputs, "inputs", &arguments, &given) &&
                kp_gather_sequence(state, outputs, "outputs", &arguments, &given);
    /* A wrong count is the launch's to report. */
    for (uint32_t index = 0; done && index < Py_MIN(arguments.count, kp_parameter_count(kernel));
         index++)
        done = kp_check_no_numpy(state, kernel, index, arguments.at[index]);
    kp_release_references(&arguments);
    return done;
}

static bool writes_parameter(const KpKernel *kernel, const KpPlan *plan, uint32_t index)
{
    const KpLeaves *leaves = &kernel->leaves;
    uint32_t end =
        index + 1 < kp_parameter_count(kernel) ? leaves->first[index + 1] : leaves->count;
    bool writes = false;
    for (uint32_t leaf = leaves->first[index]; leaf < end; leaf++)
        writes |= plan->uses[leaf].written || plan->uses[leaf].writes_held;
    return writes;
}

static PyObject *list_written(KpState *state, KpKernel *kernel, PyObject *const *arguments)
{
    /* Every device has the same answer, so any build that exists will do. */
    KpBuild *build =
        kp_current_build(state, kernel, kernel->builds ? kernel->builds->machine.device : NULL);
    PyObject *written = build ? PyDict_New() : NULL;
    const KpParameter *parameters = kernel->decorated.definition.parameters;
    for (uint32_t index = 0; written && index < kp_parameter_count(kernel); index++)
        if (writes_parameter(kernel, &build->plan, index) &&
            PyDict_SetItemString(written, parameters[index].name, arguments[index]) < 0)
            Py_CLEAR(written);
    kp_build_release(build);
    return written;
}

PyObject *kp_written_arguments(KpState *state, KpKernel *kernel, PyObject *inputs,
                               PyObject *outputs)
{
    KpReferences arguments;
    arguments.count = 0;
    bool found = kp_gather_arguments(state, kernel, inputs, outputs, &arguments) &&
                 (!kernel->instances || (kernel = kp_instance_for(state, kernel, arguments.at)));
    PyObject *written = found ? list_written(state, kernel, arguments.at) : NULL;
    kp_release_references(&arguments);
    return written;
}
