/* The start of every kernel's CUDA C. It includes nothing: NVRTC comes without headers. */
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef char *ptr;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600
static __device__ f64 atomicAdd(f64 *element, f64 value)
{
    u64 found = __double_as_longlong(*element), expected;
    do {
        expected = found;
        u64 sum = __double_as_longlong(__longlong_as_double(expected) + value);
        found = atomicCAS((u64 *)element, expected, sum);
    } while (found != expected);
    return __longlong_as_double(found);
}
#endif
