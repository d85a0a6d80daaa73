/* The switches for memory pools, and for one device's access to another's memory. */
#include "arrays/cuda_memory.h"
#include "devices/device.h"
#include "errors.h"
#include "signature.h"
#include "unlocked.h"

#include "runtime/cuda/pool.h"

/* A call, and the devices that its first parameters name; NULL stands for the CPU. */
typedef struct Call {
    KpState *state;
    PyObject *values[3];
    KpCudaDevice *device, *peer;
    KpError error;
} Call;

static bool find(Call *call, PyObject *name, KpCudaDevice **cuda)
{
    PyObject *device = kp_find_device(call->state, name);
    *cuda = device ? kp_cuda_of(device) : NULL;
    return device;
}

static bool bind(Call *call, const KpSignature *signature, PyObject *module,
                 PyObject *const *arguments, Py_ssize_t count, PyObject *keywords)
{
    *call = (Call){.state = PyModule_GetState(module)};
    return kp_bind(call->state, signature, arguments, count, keywords, call->values) &&
           find(call, call->values[0], &call->device) &&
           (signature->parameters[1] != KP_NAME_peer_device ||
            find(call, call->values[1], &call->peer));
}

static bool check(Call *call, bool done)
{
    return kp_check(call->state, done, &call->error);
}

static bool require_pool(const Call *call)
{
    if (!call->device)
        return kp_raise(call->state, KP_EXCEPTION_DEVICE, "the CPU has no memory pool");
    return call->device->supports_pools ||
           kp_raise(call->state, KP_EXCEPTION_DEVICE, "cuda:%d does not support memory pools",
                    call->device->ordinal);
}

static PyObject *set_pool_enabled(Call *call)
{
    bool enable = false;
    if (!kp_read_flag(call->values[1], &enable) || (enable && !require_pool(call)))
        return NULL;
    return kp_none_if(!call->device ||
                      check(call, kp_cuda_pool_set_enabled(call->device, enable, &call->error)));
}

static PyObject *set_threshold(Call *call)
{
    if (!require_pool(call))
        return NULL;
    double bytes = PyFloat_AsDouble(call->values[1]);
    if (!(bytes >= 0))
        return kp_raise(call->state, KP_EXCEPTION_VALUE,
                        "`threshold` is a number of bytes, or a fraction of the device's memory "
                        "from 0 to 1, not %R",
                        call->values[1]);
    if (bytes <= 1)
        bytes *= (double)call->device->total_bytes;
    uint64_t threshold = bytes < 0x1p64 ? (uint64_t)bytes : UINT64_MAX;
    return kp_none_if(
        check(call, kp_cuda_pool_set_release_threshold(call->device, threshold, &call->error)));
}

typedef enum Figure { THRESHOLD, USED, MOST_USED } Figure;

static PyObject *read_usage(Call *call, Figure figure)
{
    KpCudaPoolUsage usage;
    if (!require_pool(call) || !check(call, kp_cuda_pool_usage(call->device, &usage, &call->error)))
        return NULL;
    return PyLong_FromUnsignedLongLong(figure == THRESHOLD ? usage.release_threshold
                                       : figure == USED    ? usage.used_bytes
                                                           : usage.most_used_bytes);
}

static PyObject *supports_access(Call *call, KpCudaAccessKind kind)
{
    bool supported = false;
    if (call->device && call->peer &&
        !check(call, kp_cuda_access_is_supported(call->device, call->peer, kind, &supported,
                                                 &call->error)))
        return NULL;
    return PyBool_FromLong(supported);
}

static PyObject *has_access(const Call *call, KpCudaAccessKind kind)
{
    return PyBool_FromLong(call->device && call->peer &&
                           kp_cuda_access_is_enabled(call->device, call->peer, kind));
}

static PyObject *set_access(Call *call, KpCudaAccessKind kind)
{
    bool enable = false;
    if (!kp_read_flag(call->values[2], &enable))
        return NULL;
    if (!call->device || !call->peer)
        return kp_none_if(!enable || kp_raise(call->state, KP_EXCEPTION_DEVICE,
                                              "the CPU has no peers; name two CUDA devices"));
    return kp_none_if(check(
        call, kp_cuda_access_set_enabled(call->device, call->peer, kind, enable, &call->error)));
}

#define DEFINE(name, result, required, ...)                                                   \
    static PyObject *name(PyObject *module, PyObject *const *arguments, Py_ssize_t count,     \
                          PyObject *keywords)                                                 \
    {                                                                                         \
        static const KpSignature signature = {#name, required, {__VA_ARGS__}};                \
        Call call;                                                                            \
        return bind(&call, &signature, module, arguments, count, keywords) ? (result) : NULL; \
    }
#define PAIR KP_NAME_target_device, KP_NAME_peer_device
DEFINE(is_mempool_supported, PyBool_FromLong(call.device &&call.device->supports_pools), 1,
       KP_NAME_device)
DEFINE(is_mempool_enabled, PyBool_FromLong(call.device &&kp_cuda_pool_is_enabled(call.device)), 1,
       KP_NAME_device)
DEFINE(set_mempool_enabled, set_pool_enabled(&call), 2, KP_NAME_device, KP_NAME_enable)
DEFINE(set_mempool_release_threshold, set_threshold(&call), 2, KP_NAME_device, KP_NAME_threshold)
DEFINE(get_mempool_release_threshold, read_usage(&call, THRESHOLD), 0, KP_NAME_device)
DEFINE(get_mempool_used_mem_current, read_usage(&call, USED), 0, KP_NAME_device)
DEFINE(get_mempool_used_mem_high, read_usage(&call, MOST_USED), 0, KP_NAME_device)
DEFINE(is_peer_access_supported, supports_access(&call, KP_CUDA_PLAIN_ACCESS), 2, PAIR)
DEFINE(is_peer_access_enabled, has_access(&call, KP_CUDA_PLAIN_ACCESS), 2, PAIR)
DEFINE(set_peer_access_enabled, set_access(&call, KP_CUDA_PLAIN_ACCESS), 3, PAIR, KP_NAME_enable)
DEFINE(is_mempool_access_supported, supports_access(&call, KP_CUDA_POOL_ACCESS), 2, PAIR)
DEFINE(is_mempool_access_enabled, has_access(&call, KP_CUDA_POOL_ACCESS), 2, PAIR)
DEFINE(set_mempool_access_enabled, set_access(&call, KP_CUDA_POOL_ACCESS), 3, PAIR, KP_NAME_enable)

static PyMethodDef functions[] = {
    KP_FUNCTION(is_mempool_supported, "device",
                "Whether the device can allocate in the order of a stream."),
    KP_FUNCTION(is_mempool_enabled, "device", "Whether new arrays come from the device's pool."),
    KP_FUNCTION(set_mempool_enabled, "device, enable",
                "Choose whether later arrays come from the device's pool."),
    KP_FUNCTION(set_mempool_release_threshold, "device, threshold",
                "Set how much memory the pool keeps at a synchronisation: a number of bytes, or\n"
                "from 0 to 1 a fraction of the device's memory."),
    KP_FUNCTION(get_mempool_release_threshold, "device=None",
                "How many bytes the pool keeps at a synchronisation."),
    KP_FUNCTION(get_mempool_used_mem_current, "device=None", "The pool's bytes that are in use."),
    KP_FUNCTION(get_mempool_used_mem_high, "device=None",
                "The most bytes of the pool that were ever in use at once."),
    KP_FUNCTION(is_peer_access_supported, "target_device, peer_device",
                "Whether the peer could reach the target's unpooled memory directly."),
    KP_FUNCTION(is_peer_access_enabled, "target_device, peer_device",
                "Whether the peer reaches the target's unpooled memory directly."),
    KP_FUNCTION(set_peer_access_enabled, "target_device, peer_device, enable",
                "Let the peer reach the target's unpooled memory, which speeds up copies."),
    KP_FUNCTION(is_mempool_access_supported, "target_device, peer_device",
                "Whether the peer could reach the target's pool directly."),
    KP_FUNCTION(is_mempool_access_enabled, "target_device, peer_device",
                "Whether the peer reaches the target's pool directly."),
    KP_FUNCTION(set_mempool_access_enabled, "target_device, peer_device, enable",
                "Let the peer reach the target's pool, which speeds up copies."),
    {"_scratch", KP_METHOD(kp_call_for_scratch), METH_VARARGS | METH_KEYWORDS,
     "_scratch(maker, /, *arguments, **keywords)\n--\n\n"
     "Make an array that no user sees, as the body of a conditional on CUDA may."},
    {0},
};

bool kp_init_pools(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}
