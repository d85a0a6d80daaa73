#include "runtime/symbols.h"

#include "base/error.h"
#include "ir/abi.h"
#include "runtime/architecture.h"
#include "runtime/fork.h"

#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

/* The compiler's support library, for the 128-bit and integer powers that LLVM does not inline. */
__int128 __divti3(__int128, __int128), __modti3(__int128, __int128);
unsigned __int128 __udivti3(unsigned __int128, unsigned __int128);
unsigned __int128 __umodti3(unsigned __int128, unsigned __int128);
float __powisf2(float, int);
double __powidf2(double, int);

typedef struct Symbol {
    const char *name;
    void (*address)(void);
    unsigned lane_bytes; /* of a libm routine */
} Symbol;

/* clang-format off */
#define PLAIN(name) {#name, (void (*)(void))name, 0}
#define MATH(name) {#name, (void (*)(void))name, 8}, {#name "f", (void (*)(void))name##f, 4}

/* LLVM brings in a few that the emitter never writes, such as sincos, exp10 and memmove. */
static const Symbol symbols[] = {
    PLAIN(kp_rt_fault), PLAIN(kp_rt_warn), PLAIN(kp_rt_poll), PLAIN(kp_rt_print),
    PLAIN(kp_rt_claim_stack),
    PLAIN(memcpy), PLAIN(memmove), PLAIN(memset),
    PLAIN(__divti3), PLAIN(__modti3), PLAIN(__udivti3), PLAIN(__umodti3),
    PLAIN(__powisf2), PLAIN(__powidf2),
    MATH(sin), MATH(cos), MATH(tan), MATH(sincos), MATH(asin), MATH(acos), MATH(atan), MATH(atan2),
    MATH(sinh), MATH(cosh), MATH(tanh), MATH(erf), MATH(erfc),
    MATH(exp), MATH(exp2), MATH(exp10), MATH(expm1), MATH(ldexp),
    MATH(log), MATH(log2), MATH(log10), MATH(log1p), MATH(pow), MATH(sqrt), MATH(cbrt),
    MATH(floor), MATH(ceil), MATH(trunc), MATH(rint), MATH(nearbyint), MATH(round), MATH(roundeven),
    MATH(fmod), MATH(fma), MATH(fmin), MATH(fmax),
};
/* clang-format on */

static const char vector_prefix[] = "_ZGV";
static void *libmvec;

static void open_libmvec(void)
{
    libmvec = dlopen("libmvec.so.1", RTLD_LAZY | RTLD_LOCAL);
}

/* Looked up at run time: which routines exist depends on the user's glibc, not the builder's. */
static uintptr_t vector_address(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_libmvec);
    return libmvec ? (uintptr_t)dlsym(libmvec, name) : 0;
}

static const Symbol *find(const char *name)
{
    for (size_t i = 0; i < KP_COUNT(symbols); i++)
        if (strcmp(name, symbols[i].name) == 0)
            return &symbols[i];
    return NULL;
}

uintptr_t kp_symbol_address(const char *name)
{
    if (strncmp(name, vector_prefix, strlen(vector_prefix)) == 0)
        return vector_address(name);
    const Symbol *symbol = find(name);
    return symbol ? (uintptr_t)symbol->address : 0;
}

bool kp_find_vector_math(const KpTarget *target, const char *function, unsigned arity,
                         unsigned lanes, char symbol[static 32])
{
    const Symbol *scalar = find(function);
    unsigned register_bytes = scalar ? lanes * scalar->lane_bytes : 0;
    char letter = kp_vector_abi_letter(target, register_bytes);
    if (!letter || register_bytes > target->vector_bytes)
        return false;
    snprintf(symbol, 32, "%s%cN%u%.*s_%s", vector_prefix, letter, lanes, (int)arity, "vvv",
             function);
    kp_delay_fork();
    bool found = vector_address(symbol);
    kp_allow_fork();
    return found;
}
