#include "algorithms/tree.h"

#include "algorithms/job.h"
#include "errors.h"

#include "native/tree.h"

enum { NODES, LOWERS, UPPERS, GROUPS, TABLE, SUMS = LOWERS };
enum { READ = 1, WRITTEN = 2 };

static bool add(KpJobCall *call, PyObject *object, const char *name, unsigned element_bytes,
                int64_t count, unsigned use)
{
    KpOperand *operand = kp_add_operand(call, object, name);
    if (!operand)
        return false;
    if (operand->alignment != element_bytes)
        return kp_raise(call->state, KP_EXCEPTION_ARGUMENT, "`%s` of %s must not hold %s", name,
                        call->function, kp_element_name(kp_element_of(operand->array->view.type)));
    operand->alignment = kp_alignment_of(kp_element_of(operand->array->view.type));
    return kp_use_operand(call, operand, count, use & READ ? count : 0, use & WRITTEN ? count : 0);
}

static bool add_nodes(KpJobCall *call, PyObject *nodes, int count, unsigned use)
{
    if (count < 1 || count > KP_TREE_MAX_ITEMS)
        return kp_raise(call->state, KP_EXCEPTION_VALUE, "%s cannot take %d boxes", call->function,
                        count);
    return add(call, nodes, "nodes", sizeof(KpTreeNode), 2 * (int64_t)count, use);
}

static bool add_boxes(KpJobCall *call, PyObject *nodes, int count, PyObject *lowers,
                      PyObject *uppers)
{
    return add_nodes(call, nodes, count, READ | WRITTEN) &&
           add(call, lowers, "lowers", 3 * sizeof(float), count, READ) &&
           add(call, uppers, "uppers", 3 * sizeof(float), count, READ);
}

static void *data_of(const KpJobCall *call, unsigned index)
{
    return index < call->count ? call->operands[index].dense->view.data : NULL;
}

static PyObject *run(KpJobCall *call, bool is_ready, const KpJob *job, KpTree tree)
{
    bool done = is_ready && kp_stage_operands(call);
    if (done) {
        tree.nodes = data_of(call, NODES);
        tree.lowers = data_of(call, LOWERS);
        tree.uppers = data_of(call, UPPERS);
        tree.groups = data_of(call, GROUPS);
        tree.table = data_of(call, TABLE);
        tree.sums = data_of(call, SUMS);
        done = kp_run_job(call, job, &tree);
    }
    kp_clear_job_call(call);
    return kp_none_if(done);
}

static PyObject *build_tree(PyObject *module, PyObject *arguments)
{
    static const KpJob job = {kp_build_tree_on_cpu, kp_build_tree_on_cuda,
                              kp_tree_cpu_scratch_bytes, sizeof(KpTree)};
    KpJobCall call = {PyModule_GetState(module), .function = "a tree's build"};
    PyObject *nodes, *lowers, *uppers, *groups, *table;
    int count, method, leaf_size;
    if (!PyArg_ParseTuple(arguments, "OiOOOOii", &nodes, &count, &lowers, &uppers, &groups, &table,
                          &method, &leaf_size))
        return NULL;
    bool is_ready =
        add_boxes(&call, nodes, count, lowers, uppers) &&
        (groups == Py_None || (add(&call, groups, "groups", sizeof(int), count, READ) &&
                               add(&call, table, "table", sizeof(KpGroupEntry), count, WRITTEN)));
    return run(&call, is_ready, &job,
               (KpTree){.count = count, .method = method, .leaf_size = leaf_size});
}

static PyObject *refit_tree(PyObject *module, PyObject *arguments)
{
    static const KpJob job = {kp_refit_tree_on_cpu, kp_refit_tree_on_cuda, NULL, sizeof(KpTree)};
    KpJobCall call = {PyModule_GetState(module), .function = "a tree's refit"};
    PyObject *nodes, *lowers, *uppers;
    int count;
    if (!PyArg_ParseTuple(arguments, "OiOO", &nodes, &count, &lowers, &uppers))
        return NULL;
    return run(&call, add_boxes(&call, nodes, count, lowers, uppers), &job,
               (KpTree){.count = count});
}

static PyObject *sum_tree(PyObject *module, PyObject *arguments)
{
    static const KpJob job = {kp_sum_tree_on_cpu, kp_sum_tree_on_cuda, NULL, sizeof(KpTree)};
    KpJobCall call = {PyModule_GetState(module), .function = "a tree's sum"};
    PyObject *nodes, *sums;
    int count;
    unsigned char columns;
    if (!PyArg_ParseTuple(arguments, "OiOb", &nodes, &count, &sums, &columns))
        return NULL;
    bool is_ready = add_nodes(&call, nodes, count, READ) &&
                    add(&call, sums, "sums", sizeof(double), 2LL * count * columns, READ | WRITTEN);
    return run(&call, is_ready, &job, (KpTree){.count = count, .columns = columns});
}

static PyMethodDef functions[] = {
    {"_build_tree", build_tree, METH_VARARGS, "Link the nodes of a tree, and fit their boxes."},
    {"_refit_tree", refit_tree, METH_VARARGS, "Fit the boxes of a tree's nodes."},
    {"_sum_tree", sum_tree, METH_VARARGS,
     "Set each inner node's row to the sum of its children's."},
    {0},
};

bool kp_init_trees(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}
