#include "runtime/cuda/pool.h"

#include "runtime/cuda/state.h"

static KpCuLocation location_of(const KpCudaDevice *device)
{
    return (KpCuLocation){KP_CU_MEM_LOCATION_TYPE_DEVICE, device->ordinal};
}

static bool require_support(const KpCudaDevice *device, KpError *error)
{
    return device->supports_pools ||
           kp_error_set(error, KP_ERROR_RUNTIME, NULL, "cuda:%d does not support memory pools",
                        device->ordinal);
}

/* Not the device's default pool, whose settings other libraries share. At the driver's threshold of
 * 0, the memory would have to be mapped again after each wait. */
static void create(KpCudaDevice *device, KpError *error)
{
    KpCuPoolProperties properties = {.allocation_type = KP_CU_MEM_ALLOCATION_TYPE_PINNED,
                                     .location = location_of(device)};
    KpCuPool pool;
    if (!KP_DRIVER(error, cuMemPoolCreate, &pool, &properties))
        return;
    uint64_t threshold = device->total_bytes / 2;
    /* If this fails, the pool is only slower. */
    kp_driver.cuMemPoolSetAttribute(pool, KP_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
    device->state->pool = pool;
}

KpCuPool kp_pool_of(KpCudaDevice *device, KpError *error)
{
    KpCudaState *state = device->state;
    KpCuPool pool = state->pool;
    if (pool || !require_support(device, error))
        return pool;
    pthread_mutex_lock(&state->lock);
    if (!state->pool)
        create(device, error);
    pool = state->pool;
    pthread_mutex_unlock(&state->lock);
    return pool;
}

bool kp_cuda_pool_is_enabled(const KpCudaDevice *device)
{
    return device->state->pool_is_enabled;
}

bool kp_cuda_pool_set_enabled(KpCudaDevice *device, bool enabled, KpError *error)
{
    if (enabled && !require_support(device, error))
        return false;
    device->state->pool_is_enabled = enabled;
    return true;
}

bool kp_cuda_pool_usage(KpCudaDevice *device, KpCudaPoolUsage *usage, KpError *error)
{
    KpContextScope scope;
    if (!kp_context_enter(&scope, device, error))
        return false;
    KpCuPool pool = kp_pool_of(device, error);
    bool known = pool &&
                 KP_DRIVER(error, cuMemPoolGetAttribute, pool, KP_CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
                           &usage->used_bytes) &&
                 KP_DRIVER(error, cuMemPoolGetAttribute, pool, KP_CU_MEMPOOL_ATTR_USED_MEM_HIGH,
                           &usage->most_used_bytes) &&
                 KP_DRIVER(error, cuMemPoolGetAttribute, pool, KP_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                           &usage->release_threshold);
    kp_context_leave(&scope);
    return known;
}

bool kp_cuda_pool_set_release_threshold(KpCudaDevice *device, uint64_t bytes, KpError *error)
{
    KpContextScope scope;
    if (!kp_context_enter(&scope, device, error))
        return false;
    KpCuPool pool = kp_pool_of(device, error);
    bool is_set = pool && KP_DRIVER(error, cuMemPoolSetAttribute, pool,
                                    KP_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes);
    kp_context_leave(&scope);
    return is_set;
}

bool kp_cuda_access_is_supported(KpCudaDevice *owner, KpCudaDevice *peer, KpCudaAccessKind kind,
                                 bool *is_supported, KpError *error)
{
    int can_access = 1;
    if (!kp_driver_is_ours(error) ||
        (owner != peer && !KP_DRIVER(error, cuDeviceCanAccessPeer, &can_access, peer->state->handle,
                                     owner->state->handle)))
        return false;
    *is_supported = can_access && (kind == KP_CUDA_PLAIN_ACCESS || owner->supports_pools);
    return true;
}

bool kp_cuda_access_is_enabled(const KpCudaDevice *owner, const KpCudaDevice *peer,
                               KpCudaAccessKind kind)
{
    if (owner == peer)
        return kind == KP_CUDA_PLAIN_ACCESS || owner->supports_pools;
    return owner->state->access[kind] >> peer->ordinal & 1;
}

/* In the peer's context. Another library may have got there first. */
static bool set_plain_access(KpCudaDevice *owner, bool enabled, KpError *error)
{
    KpCuContext context = kp_cuda_context(owner, error);
    if (!context)
        return false;
    KpCuResult result = enabled ? kp_driver.cuCtxEnablePeerAccess(context, 0)
                                : kp_driver.cuCtxDisablePeerAccess(context);
    return result == KP_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ||
           result == KP_CUDA_ERROR_PEER_ACCESS_NOT_ENABLED ||
           kp_driver_check(enabled ? "cuCtxEnablePeerAccess" : "cuCtxDisablePeerAccess", result,
                           error);
}

/* In the owner's context. */
static bool set_pool_access(KpCudaDevice *owner, const KpCudaDevice *peer, bool enabled,
                            KpError *error)
{
    KpCuAccess access = {location_of(peer), enabled ? KP_CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                    : KP_CU_MEM_ACCESS_FLAGS_PROT_NONE};
    KpCuPool pool = kp_pool_of(owner, error);
    return pool && KP_DRIVER(error, cuMemPoolSetAccess, pool, &access, 1);
}

bool kp_cuda_access_set_enabled(KpCudaDevice *owner, KpCudaDevice *peer, KpCudaAccessKind kind,
                                bool enabled, KpError *error)
{
    bool is_supported, is_plain = kind == KP_CUDA_PLAIN_ACCESS;
    if (!kp_cuda_access_is_supported(owner, peer, kind, &is_supported, error))
        return false;
    if (enabled && !is_supported)
        return kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                            "cuda:%d cannot access the %s of cuda:%d", peer->ordinal,
                            is_plain ? "memory" : "memory pool", owner->ordinal);
    if (owner == peer || !is_supported)
        return true;

    KpContextScope scope;
    if (!kp_context_enter(&scope, is_plain ? peer : owner, error))
        return false;
    bool is_set = is_plain ? set_plain_access(owner, enabled, error)
                           : set_pool_access(owner, peer, enabled, error);
    kp_context_leave(&scope);
    uint64_t bit = UINT64_C(1) << peer->ordinal;
    if (is_set && enabled)
        owner->state->access[kind] |= bit;
    else if (is_set)
        owner->state->access[kind] &= ~bit;
    return is_set;
}
