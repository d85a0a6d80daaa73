// Kernels that touch each element once and do little with it, and the copy that they are held to.
#include "task.isph"
#include "vectors.isph"

TASK(copy, Floats source, target)
{
    foreach (i = begin... end)
        a.target[i] = a.source[i];
}

TASK(copy_by_library, Floats source, target)
{
    memcpy(a.target + begin, a.source + begin, 4 * (end - begin));
}

TASK(saxpy, float scale; Floats x, y)
{
    foreach (i = begin... end)
        a.y[i] += a.scale * a.x[i];
}

TASK(saxpy_backward, float scale; Dual x, y)
{
    foreach (i = begin... end)
        a.x.grad[i] += a.scale * a.y.grad[i];
}

TASK(dot, Floats x, y; FloatSums total)
{
    float even = 0, odd = 0;
    uniform int i = begin;
    for (; i + 2 * programCount <= end; i += 2 * programCount) {
        even += a.x[i + programIndex] * a.y[i + programIndex];
        odd += a.x[i + programCount + programIndex] * a.y[i + programCount + programIndex];
    }
    foreach (k = i... end)
        even += a.x[k] * a.y[k];
    *own(a.total, worker) += reduce_add(even + odd);
}

TASK(dot_backward, Dual x, y, total)
{
    uniform float g = a.total.grad[0];
    foreach (i = begin... end) {
        a.x.grad[i] += g * a.y.value[i];
        a.y.grad[i] += g * a.x.value[i];
    }
}

// Items are groups of four rows, which share each load of x.
TASK(matvec, Floats matrix, x, y; int columns)
{
    for (uniform int row = 4 * begin; row < 4 * end; row += 4) {
        Floats m0 = a.matrix + row * a.columns;
        Floats m1 = m0 + a.columns;
        Floats m2 = m1 + a.columns, m3 = m1 + 2 * a.columns;
        float t0 = 0, t1 = 0, t2 = 0, t3 = 0;
        foreach (j = 0 ... a.columns) {
            float x = a.x[j];
            t0 += m0[j] * x, t1 += m1[j] * x, t2 += m2[j] * x, t3 += m3[j] * x;
        }
        a.y[row] = reduce_add(t0), a.y[row + 1] = reduce_add(t1);
        a.y[row + 2] = reduce_add(t2), a.y[row + 3] = reduce_add(t3);
    }
}

// Items are columns, so no two workers add to one element.
TASK(matvec_backward, Dual matrix, x, y; int rows, columns)
{
    for (uniform int row = 0; row < a.rows; row++) {
        Floats values = a.matrix.value + row * a.columns, grads = a.matrix.grad + row * a.columns;
        uniform float g = a.y.grad[row];
        foreach (j = begin... end) {
            grads[j] += g * a.x.value[j];
            a.x.grad[j] += g * values[j];
        }
    }
}

TASK(particles, float dt; Floats x, y, vx, vy)
{
    foreach (i = begin... end) {
        float u = a.vx[i], v = a.vy[i] - 9.81f * a.dt;
        float drag = 1 / (1 + 0.01f * a.dt * sqrt(u * u + v * v));
        u *= drag, v *= drag;
        float height = a.y[i] + v * a.dt;
        a.x[i] += u * a.dt;
        a.y[i] = abs(height);
        a.vx[i] = u;
        a.vy[i] = select(height < 0, -0.9f * v, v);
    }
}

// The values are those from before the step.
TASK(particles_backward, float dt; Dual x, y, vx, vy)
{
    foreach (i = begin... end) {
        float u = a.vx.value[i], v = a.vy.value[i] - 9.81f * a.dt;
        float speed = sqrt(u * u + v * v);
        float drag = 1 / (1 + 0.01f * a.dt * speed);
        bool bounced = a.y.value[i] + v * drag * a.dt < 0;
        float gy = select(bounced, -a.y.grad[i], a.y.grad[i]);
        float gv = select(bounced, -0.9f * a.vy.grad[i], a.vy.grad[i]) + gy * a.dt;
        float gu = a.vx.grad[i] + a.x.grad[i] * a.dt;
        float radial = -0.01f * a.dt * drag * drag * (gu * u + gv * v) / speed;
        a.y.grad[i] = gy;
        a.vx.grad[i] = gu * drag + radial * u;
        a.vy.grad[i] = gv * drag + radial * v;
    }
}

struct Particle {
    Vec3 position, velocity;
    float mass, age;
};

// Transposes blocks of 8 x 8 floats, so it is its own inverse. The lanes' order does not matter.
static inline Particle transposed(Particle p)
{
    exchange(p.position.x, p.position.y, 1);
    exchange(p.position.z, p.velocity.x, 1);
    exchange(p.velocity.y, p.velocity.z, 1);
    exchange(p.mass, p.age, 1);
    exchange(p.position.x, p.position.z, 2);
    exchange(p.position.y, p.velocity.x, 2);
    exchange(p.velocity.y, p.mass, 2);
    exchange(p.velocity.z, p.age, 2);
    exchange(p.position.x, p.velocity.y, 4);
    exchange(p.position.y, p.velocity.z, 4);
    exchange(p.position.z, p.mass, 4);
    exchange(p.velocity.x, p.age, 4);
    return p;
}

static inline Particle load_particles(Floats array, uniform int first)
{
    return transposed(*((varying Particle * uniform)(array + 8 * first)));
}

static inline void store_particles(Floats array, uniform int first, Particle p)
{
    *((varying Particle * uniform)(array + 8 * first)) = transposed(p);
}

TASK(structs, float dt; Floats particles)
{
    EACH_VECTOR (i) {
        Particle p = load_particles(a.particles, i);
        float drag = 0.01f * sqrt(inner(p.velocity, p.velocity)) / p.mass;
        p.velocity = p.velocity + (vec3(0, -9.81f, 0) - p.velocity * drag) * a.dt;
        p.position = p.position + p.velocity * a.dt;
        p.velocity.y = select(p.position.y < 0, -0.9f * p.velocity.y, p.velocity.y);
        p.position.y = abs(p.position.y);
        p.age += a.dt;
        store_particles(a.particles, i, p);
    }
}

// The values are those from before the step.
TASK(structs_backward, float dt; Dual particles)
{
    EACH_VECTOR (i) {
        Particle p = load_particles(a.particles.value, i), g = load_particles(a.particles.grad, i);
        float squared = inner(p.velocity, p.velocity), over_mass = 1 / p.mass;
        float drag = 0.01f * sqrt(squared) * over_mass;
        float rise = p.velocity.y + (-9.81f - p.velocity.y * drag) * a.dt;
        bool bounced = p.position.y + rise * a.dt < 0;
        g.position.y = select(bounced, -g.position.y, g.position.y);
        g.velocity.y = select(bounced, -0.9f * g.velocity.y, g.velocity.y);
        g.velocity = g.velocity + g.position * a.dt;
        float of_log_drag = -a.dt * inner(g.velocity, p.velocity) * drag;
        g.velocity = g.velocity * (1 - drag * a.dt) + p.velocity * (of_log_drag / squared);
        g.mass -= of_log_drag * over_mass;
        store_particles(a.particles.grad, i, g);
    }
}
