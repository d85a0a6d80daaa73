#include "gradients/tape.h"

#include "arrays/axes.h"
#include "errors.h"

KpTape *kp_open_tape(KpState *state)
{
    for (KpTape *tape = state->tapes; tape; tape = tape->next)
        if (tape->is_open && !tape->is_paused && tape->thread == kp_thread_number())
            return tape;
    return NULL;
}

void kp_update_watching(KpTape *tape)
{
    bool is_watching = tape->is_open || tape->replay || tape->needs || tape->results.ranges;
    tape->state->watcher_count += is_watching - tape->is_watching;
    tape->is_watching = is_watching;
}

void kp_clear_step(KpStep *step)
{
    kp_clear_saved(&step->saved);
    Py_XDECREF(step->object);
    Py_XDECREF(step->note);
    if (!step->launch)
        return;
    kp_clear_call(&step->launch->call);
    Py_XDECREF((PyObject *)step->launch->adjoint);
    Py_XDECREF(step->launch->log);
    Py_XDECREF(step->launch->listed);
    Py_XDECREF(step->launch->refusal);
    PyMem_Free(step->launch);
}

bool kp_reserve_step(KpTape *tape)
{
    if (tape->step_count < tape->step_capacity)
        return true;
    Py_ssize_t capacity = 2 * tape->step_capacity + 16;
    KpStep *steps = PyMem_Realloc(tape->steps, (size_t)capacity * sizeof *steps);
    if (!steps)
        return PyErr_NoMemory();
    tape->steps = steps;
    tape->step_capacity = capacity;
    return true;
}

bool kp_add_step(KpTape *tape, KpStep step)
{
    if (!kp_reserve_step(tape)) {
        kp_clear_step(&step);
        return false;
    }
    kp_place_step(tape, &step);
    tape->steps[tape->step_count++] = step;
    return true;
}

static int tape_clear(KpTape *self)
{
    KpStep *steps = self->steps;
    Py_ssize_t count = self->step_count;
    self->steps = NULL;
    self->step_count = self->step_capacity = 0;
    KpRanges *all[] = {&self->needs,          &self->mirrors, &self->gradients,
                       &self->results.ranges, &self->inputs,  &self->constants};
    for (size_t index = 0; index < KP_COUNT(all); index++)
        kp_clear_ranges(all[index]);
    self->results.has_notes = false;
    KpGraph *graph = self->placing.graph;
    self->placing = (KpPlacing){0};
    self->change_count++;
    kp_update_watching(self);
    while (count)
        kp_clear_step(&steps[--count]);
    PyMem_Free(steps);
    Py_XDECREF((PyObject *)graph);
    return 0;
}

static int traverse_step(const KpStep *step, visitproc visit, void *arg)
{
    Py_VISIT(step->saved.array);
    Py_VISIT(step->saved.values);
    Py_VISIT(step->saved.offsets);
    Py_VISIT(step->object);
    Py_VISIT(step->note);
    const KpLaunchStep *launch = step->launch;
    if (launch) {
        Py_VISIT(launch->call.kernel);
        Py_VISIT(launch->call.leaves);
        Py_VISIT(launch->call.held);
        Py_VISIT(launch->adjoint);
        Py_VISIT(launch->log);
        Py_VISIT(launch->listed);
        Py_VISIT(launch->refusal);
    }
    return 0;
}

static int tape_traverse(KpTape *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->placing.graph);
    int status = 0;
    KpRanges all[] = {self->needs,          self->mirrors, self->gradients,
                      self->results.ranges, self->inputs,  self->constants};
    for (size_t index = 0; !status && index < KP_COUNT(all); index++)
        status = kp_traverse_ranges(all[index], visit, arg);
    for (Py_ssize_t index = 0; !status && index < self->step_count; index++)
        status = traverse_step(&self->steps[index], visit, arg);
    return status;
}

static void tape_dealloc(KpTape *self)
{
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_GC_UnTrack(self);
    if (self->link && (*self->link = self->next))
        self->next->link = self->link;
    self->is_open = false;
    tape_clear(self);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

void kp_detach_tapes(KpState *state)
{
    static KpState orphanage;
    for (KpTape *tape = state->tapes; tape; tape = tape->next) {
        tape->link = NULL;
        tape->state = &orphanage;
    }
}

static PyObject *tape_new(PyTypeObject *type, PyObject *Py_UNUSED(arguments),
                          PyObject *Py_UNUSED(keywords))
{
    KpTape *self = (KpTape *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->state = PyType_GetModuleState(type);
    self->link = &self->state->tapes;
    if ((self->next = *self->link))
        self->next->link = &self->next;
    return (PyObject *)(*self->link = self);
}

static bool check_idle(KpTape *self, const char *action)
{
    bool is_ours = self->thread == kp_thread_number();
    return (!self->replay && !self->use_count && (!self->is_open || is_ours)) ||
           kp_raise(self->state, KP_EXCEPTION_RUNTIME, "cannot %s a tape that is %s", action,
                    self->replay ? "in its backward pass"
                    : is_ours    ? "recording a launch"
                                 : "open on another thread");
}

static PyObject *tape_open(KpTape *self, PyObject *Py_UNUSED(ignored))
{
    if (!check_idle(self, "open"))
        return NULL;
    if (self->is_open || kp_open_tape(self->state))
        return kp_raise(self->state, KP_EXCEPTION_RUNTIME,
                        "a tape is already open on this thread, and tapes cannot be nested");
    self->is_open = true;
    self->thread = kp_thread_number();
    kp_update_watching(self);
    Py_RETURN_NONE;
}

static PyObject *tape_close(KpTape *self, PyObject *Py_UNUSED(ignored))
{
    if (!self->is_open)
        return kp_raise(self->state, KP_EXCEPTION_RUNTIME, "the tape is not open");
    self->is_open = false;
    kp_update_watching(self);
    Py_RETURN_NONE;
}

static PyObject *tape_reset(KpTape *self, PyObject *Py_UNUSED(ignored))
{
    return kp_none_if(check_idle(self, "reset") && !tape_clear(self));
}

/* Returns the thread's open tape, or NULL, to be resumed. */
static KpTape *pause_open_tape(KpState *state)
{
    KpTape *open = kp_open_tape(state);
    if (open)
        open->is_paused = true;
    return (KpTape *)Py_XNewRef((PyObject *)open);
}

static void resume(KpTape *open)
{
    if (open)
        open->is_paused = false;
    Py_XDECREF((PyObject *)open);
}

static PyObject *tape_replay(KpTape *self, PyObject *arguments)
{
    PyObject *seed, *outputs;
    if (!PyArg_ParseTuple(arguments, "OO!", &seed, &PyTuple_Type, &outputs) ||
        !check_idle(self, "replay") || !kp_place_replay(self))
        return NULL;
    for (Py_ssize_t index = 0; index < PyTuple_Size(outputs); index++) {
        PyObject *output = PyTuple_GetItem(outputs, index);
        if (kp_is_array(self->state, output) && !kp_check_seeded(self, (KpArray *)output))
            return NULL;
    }
    KpTape *open = pause_open_tape(self->state);
    bool done = kp_before_replay(self) && kp_succeeded(PyObject_CallNoArgs(seed)) &&
                check_idle(self, "replay") && kp_replay(self);
    resume(open);
    return kp_none_if(done);
}

static PyObject *tape_add_function(KpTape *self, PyObject *arguments)
{
    PyObject *function, *arrays;
    if (!PyArg_ParseTuple(arguments, "OO!", &function, &PyTuple_Type, &arrays) ||
        !check_idle(self, "add to"))
        return NULL;
    for (Py_ssize_t index = 0; index < PyTuple_Size(arrays); index++) {
        PyObject *array = PyTuple_GetItem(arrays, index);
        if (!kp_is_array(self->state, array) || !((KpArray *)array)->gradient)
            return kp_raise(self->state, KP_EXCEPTION_ARGUMENT,
                            "record_func() takes arrays that have gradients, not %R", array);
    }
    bool done = kp_tape_function(self, function, arrays);
    kp_update_watching(self);
    return kp_none_if(done);
}

static PyObject *tape_add_launch(KpTape *self, PyObject *arguments)
{
    KpState *state = self->state;
    if (!check_idle(self, "add to"))
        return NULL;
    bool was_open = self->is_open, was_paused = self->is_paused;
    KpTape *open = pause_open_tape(state);
    self->is_open = true;
    self->is_paused = false;
    self->thread = kp_thread_number();
    PyObject *result = kp_record_without_running(state, arguments);
    self->is_open = was_open;
    self->is_paused = was_paused;
    kp_update_watching(self);
    resume(open);
    return result;
}

static PyObject *describe_step(const KpStep *step)
{
    if (step->kind == KP_STEP_FUNCTION)
        return Py_BuildValue("(sO)", "function", step->object);
    if (step->kind == KP_STEP_COPY)
        return Py_BuildValue("(sOO)", "copy", step->saved.array,
                             step->object ? step->object : Py_None);
    const KpCall *call = &step->launch->call;
    return Py_BuildValue("(sONLOnOL)", "launch", kp_underived(call->kernel),
                         kp_integers_tuple(call->extents.along, call->extents.rank),
                         (long long)call->site.max_blocks, step->launch->listed,
                         step->launch->input_count, call->site.device,
                         (long long)call->site.block_threads);
}

static PyObject *tape_describe(KpTape *self, PyObject *start)
{
    Py_ssize_t index = PyLong_AsSsize_t(start);
    PyObject *list = index < 0 && PyErr_Occurred() ? NULL : PyList_New(0);
    self->use_count++;
    for (index = Py_MAX(index, 0); list && index < self->step_count; index++) {
        KpStep step = self->steps[index];
        if (step.kind > KP_STEP_FUNCTION)
            continue;
        PyObject *item = describe_step(&step);
        if (!item || PyList_Append(list, item) < 0)
            Py_CLEAR(list);
        Py_XDECREF(item);
    }
    self->use_count--;
    return list ? Py_BuildValue("(Nn)", list, index) : NULL;
}

static bool enter_argument(KpState *state, PyObject *dict, PyObject *object)
{
    if (!object || (kp_is_array(state, object) ? !((KpArray *)object)->gradient
                                               : !PyObject_TypeCheck(object, state->struct_base)))
        return true;
    PyObject *identity = PyLong_FromVoidPtr(object);
    bool done = identity && PyDict_SetItem(dict, identity, object) == 0;
    Py_XDECREF(identity);
    return done;
}

static bool enter_all(KpState *state, PyObject *dict, PyObject *sequence)
{
    bool done = true;
    for (Py_ssize_t index = 0; done && sequence && index < PySequence_Size(sequence); index++)
        done = enter_argument(
            state, dict,
            (PyList_Check(sequence) ? PyList_GetItem : PyTuple_GetItem)(sequence, index));
    return done;
}

static PyObject *tape_arguments(KpTape *self, PyObject *Py_UNUSED(ignored))
{
    KpState *state = self->state;
    PyObject *dict = PyDict_New();
    bool done = dict;
    for (Py_ssize_t index = 0; done && index < self->step_count; index++) {
        const KpStep *step = &self->steps[index];
        if (step->kind == KP_STEP_LAUNCH)
            done = enter_all(state, dict, step->launch->listed) &&
                   enter_all(state, dict, step->launch->call.leaves) &&
                   enter_all(state, dict, step->launch->call.held);
        else if (step->kind == KP_STEP_COPY)
            done = enter_argument(state, dict, (PyObject *)step->saved.array) &&
                   enter_argument(state, dict, step->object);
        else if (step->kind == KP_STEP_FUNCTION)
            done = enter_all(state, dict, step->note);
    }
    PyObject *list = done ? PyDict_Values(dict) : NULL;
    Py_XDECREF(dict);
    return list;
}

static PyObject *tape_writes(KpTape *self, PyObject *array)
{
    return PyBool_FromLong(
        kp_is_array(self->state, array) &&
        kp_search_ranges(self->results.ranges, &((KpArray *)array)->view, NULL, NULL));
}

static bool adds_mirror(KpRange *mirror, void *total)
{
    *(int64_t *)total += ((KpArray *)mirror->note)->capacity;
    return false;
}

static PyObject *tape_saved_bytes(KpTape *self, PyObject *Py_UNUSED(ignored))
{
    int64_t total = 0;
    for (Py_ssize_t index = 0; index < self->step_count; index++) {
        const KpStep *step = &self->steps[index];
        if (step->kind == KP_STEP_SAVED)
            total += step->saved.values->capacity +
                     (step->saved.offsets ? step->saved.offsets->capacity : 0);
    }
    kp_search_ranges(self->mirrors, NULL, adds_mirror, &total);
    return PyLong_FromLongLong(total);
}

static PyMethodDef methods[] = {
    {"open", KP_METHOD(tape_open), METH_NOARGS, "Start recording this thread's work."},
    {"close", KP_METHOD(tape_close), METH_NOARGS, "Stop recording."},
    {"reset", KP_METHOD(tape_reset), METH_NOARGS, "Drop every step."},
    {"replay", KP_METHOD(tape_replay), METH_VARARGS,
     "Call a function that seeds a tuple of outputs, then run the backward pass."},
    {"add_function", KP_METHOD(tape_add_function), METH_VARARGS, "See Tape.record_func."},
    {"add_launch", KP_METHOD(tape_add_launch), METH_VARARGS, "See Tape.record_launch."},
    {"describe", KP_METHOD(tape_describe), METH_O,
     "Tuples for the operations from a step on, and the step to go on from."},
    {"arguments", KP_METHOD(tape_arguments), METH_NOARGS,
     "The structs, and the arrays with gradients, that the steps use."},
    {"writes", KP_METHOD(tape_writes), METH_O, "Whether an array is a result of some step."},
    {"saved_bytes", KP_METHOD(tape_saved_bytes), METH_NOARGS, "The size of the saved values."},
    {0},
};

static PyType_Spec spec = {
    .name = "kernpkg._core._Steps",
    .basicsize = sizeof(KpTape),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = (PyType_Slot[]){{Py_tp_doc, "What a Tape has recorded."},
                             {Py_tp_new, tape_new},
                             {Py_tp_methods, methods},
                             {Py_tp_traverse, tape_traverse},
                             {Py_tp_clear, tape_clear},
                             {Py_tp_dealloc, tape_dealloc},
                             {0}},
};

bool kp_init_tapes(PyObject *module, KpState *Py_UNUSED(state))
{
    return kp_succeeded((PyObject *)kp_add_type(module, &spec, NULL));
}
