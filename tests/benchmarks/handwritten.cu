/* The kernels of kernels.py as a CUDA programmer would write them: a thread for each element, no
 * checks, and restrict pointers. A launch's last axis runs along x, in blocks of 256. */
#define KERNEL extern "C" __global__ void
#define IN const float *__restrict__
#define OUT float *__restrict__

static __device__ int thread_index()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

KERNEL saxpy(int n, float a, IN x, OUT y)
{
    int i = thread_index();
    if (i < n)
        y[i] = a * x[i] + y[i];
}

KERNEL four_arrays(int n, IN a, IN b, IN c, OUT d)
{
    int i = thread_index();
    if (i < n)
        d[i] = a[i] * b[i] + c[i];
}

KERNEL particles(int n, float dt, OUT x, OUT y, OUT vx, OUT vy)
{
    int i = thread_index();
    if (i >= n)
        return;
    float u = vx[i], v = vy[i] - 9.81f * dt;
    float drag = 1.0f / (1.0f + 0.01f * dt * sqrtf(u * u + v * v));
    u *= drag;
    v *= drag;
    float height = y[i] + v * dt;
    if (height < 0.0f) {
        height = -height;
        v *= -0.9f;
    }
    x[i] += u * dt;
    y[i] = height;
    vx[i] = u;
    vy[i] = v;
}

KERNEL haversine(int n, float home_latitude, float home_longitude, IN latitude, IN longitude,
                 OUT distance)
{
    int i = thread_index();
    if (i >= n)
        return;
    float north = sinf(0.5f * (latitude[i] - home_latitude));
    float east = sinf(0.5f * (longitude[i] - home_longitude));
    float h = north * north + cosf(home_latitude) * cosf(latitude[i]) * east * east;
    distance[i] = 12742.0f * asinf(sqrtf(h));
}

KERNEL wave_2d(int rows, int columns, float c, IN before, IN u, OUT after)
{
    int i = blockIdx.y, j = thread_index(), row = i * columns;
    if (j >= columns)
        return;
    float laplacian = u[max(i - 1, 0) * columns + j] + u[min(i + 1, rows - 1) * columns + j] +
                      u[row + max(j - 1, 0)] + u[row + min(j + 1, columns - 1)] - 4.0f * u[row + j];
    after[row + j] = 2.0f * u[row + j] - before[row + j] + c * laplacian;
}

KERNEL mandelbrot(int rows, int columns, int limit, float spacing, int *__restrict__ counts)
{
    int i = blockIdx.y, j = thread_index(), count = 0;
    if (j >= columns)
        return;
    float cx = j * spacing - 2.0f, cy = i * spacing - 1.25f, x = 0.0f, y = 0.0f;
    for (; count < limit && x * x + y * y < 4.0f; count++) {
        float next = x * x - y * y + cx;
        y = 2.0f * x * y + cy;
        x = next;
    }
    counts[i * columns + j] = count;
}

/* Strides over a grid that fills the device, and makes one atomic for each warp. */
KERNEL dot(int n, IN x, IN y, OUT total)
{
    float sum = 0.0f;
    for (int i = thread_index(); i < n; i += gridDim.x * blockDim.x)
        sum += x[i] * y[i];
    for (int offset = 16; offset; offset /= 2)
        sum += __shfl_down_sync(~0u, sum, offset);
    if (threadIdx.x % 32 == 0)
        atomicAdd(total, sum);
}
