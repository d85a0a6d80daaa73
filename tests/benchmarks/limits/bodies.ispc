// Gravity between all pairs, and a step of rigid bodies.
#include "task.isph"
#include "vectors.isph"

// Component c of point j is at j * along + c * across, which covers (3, n) and (n, 3).
#define POINT(array, j) \
    vec3(array[(j)*along], array[(j)*along + across], array[(j)*along + 2 * across])

static inline Vec3 attraction(Vec3 here, Floats position, Floats mass, uniform int count,
                              uniform int along, uniform int across)
{
    Vec3 total = {0, 0, 0};
    for (uniform int j = 0; j < count; j++) {
        Vec3 offset = POINT(position, j) - here;
        float squared = 0.01f + offset.x * offset.x + offset.y * offset.y + offset.z * offset.z;
        total = total + offset * (mass[j] / (squared * sqrt(squared)));
    }
    return total;
}

// A pair's two pulls have the same Jacobian, so each body gathers its whole gradient.
static inline void attraction_adjoint(uniform Dual position, uniform Dual mass, Floats seeds,
                                      uniform int first, uniform int count, uniform int along,
                                      uniform int across)
{
    int i = first + programIndex;
    Vec3 here = POINT(position.value, i), seed = POINT(seeds, i), total = {0, 0, 0};
    float own_mass = mass.value[i], of_mass = 0;
    for (uniform int j = 0; j < count; j++) {
        Vec3 offset = POINT(position.value, j) - here, other = POINT(seeds, j);
        float squared = 0.01f + offset.x * offset.x + offset.y * offset.y + offset.z * offset.z;
        float distance = sqrt(squared);
        float scale = 1 / (squared * distance);
        Vec3 g = other * own_mass - seed * mass.value[j];
        total = total + (g - offset * (3 * inner(g, offset) * (scale * distance))) * scale;
        of_mass -= inner(other, offset) * scale;
    }
    mass.grad[i] += of_mass;
    position.grad[i * along] += total.x;
    position.grad[i * along + across] += total.y;
    position.grad[i * along + 2 * across] += total.z;
}

TASK(n_body, Floats position, mass, acceleration; int count)
{
    uniform int along = 1, across = a.count;
    foreach (i = begin... end) {
        Vec3 total = attraction(POINT(a.position, i), a.position, a.mass, a.count, along, across);
        a.acceleration[i] = total.x;
        a.acceleration[i + across] = total.y;
        a.acceleration[i + 2 * across] = total.z;
    }
}

TASK(n_body_backward, Dual position, mass, acceleration; int count)
{
    EACH_VECTOR (i)
        attraction_adjoint(a.position, a.mass, a.acceleration.grad, i, a.count, 1, a.count);
}

TASK(gravity, Floats position, mass, acceleration; int count)
{
    EACH_VECTOR (i)
        store3(a.acceleration, i,
               attraction(load3(a.position, i), a.position, a.mass, a.count, 3, 1));
}

TASK(gravity_backward, Dual position, mass, acceleration; int count)
{
    EACH_VECTOR (i)
        attraction_adjoint(a.position, a.mass, a.acceleration.grad, i, a.count, 3, 1);
}

struct Quat {
    Vec3 u;
    float w;
};

// Transposes blocks of 4 x 4 floats, so it is its own inverse.
static inline void transpose_blocks(float &x, float &y, float &z, float &w)
{
    exchange(x, y, 1);
    exchange(z, w, 1);
    exchange(x, z, 2);
    exchange(y, w, 2);
}

static inline Quat load4(Floats array, uniform int first)
{
    Quat q = *((varying Quat * uniform)(array + 4 * first));
    transpose_blocks(q.u.x, q.u.y, q.u.z, q.w);
    int from = programIndex % (programCount / 4) * 4 + programIndex / (programCount / 4);
    Quat ordered = {{shuffle(q.u.x, from), shuffle(q.u.y, from), shuffle(q.u.z, from)},
                    shuffle(q.w, from)};
    return ordered;
}

static inline void store4(Floats array, uniform int first, Vec3 u, float w)
{
    int from = programIndex % 4 * (programCount / 4) + programIndex / 4;
    Quat q = {{shuffle(u.x, from), shuffle(u.y, from), shuffle(u.z, from)}, shuffle(w, from)};
    transpose_blocks(q.u.x, q.u.y, q.u.z, q.w);
    *((varying Quat * uniform)(array + 4 * first)) = q;
}

// The kernel's formula, whose gradient away from unit quaternions differs from that of others.
static inline Vec3 turn(Vec3 u, float w, Vec3 v)
{
    return v * (2 * w * w - 1) + cross(u, v) * (2 * w) + u * (2 * inner(u, v));
}

// Adds to the quaternion's gradient, and returns the vector's. `sign` is -1 for the inverse.
static inline Vec3 turn_adjoint(Quat q, uniform float sign, Vec3 v, Vec3 g, Quat &of_q)
{
    Vec3 normal = cross(v, g);
    of_q.u = of_q.u + (normal * (sign * q.w) + g * inner(q.u, v) + v * inner(q.u, g)) * 2.0f;
    of_q.w += 4 * q.w * inner(v, g) + 2 * sign * inner(q.u, normal);
    return turn(q.u, -sign * q.w, g);
}

struct Step {
    Mat33 inverse_transposed;
    Vec3 body_spin, momentum, change, new_body_spin, spin;
    Quat orientation;
    float over_norm;
};

static inline Step step(uniform float dt, Mat33 inertia, Vec3 torque, Quat q, Vec3 spin)
{
    Step s;
    s.body_spin = turn(q.u, -q.w, spin);
    s.momentum = times(inertia, s.body_spin);
    Vec3 net = turn(q.u, -q.w, torque) - cross(s.body_spin, s.momentum);
    Mat33 cofactors = {cross(inertia.y, inertia.z), cross(inertia.z, inertia.x),
                       cross(inertia.x, inertia.y)};
    float scale = 1 / inner(inertia.x, cofactors.x);
    s.inverse_transposed = mat33(cofactors.x * scale, cofactors.y * scale, cofactors.z * scale);
    s.change = times(net, cofactors) * scale;
    s.new_body_spin = s.body_spin + s.change * dt;
    s.spin = turn(q.u, q.w, s.new_body_spin);
    Vec3 half = s.spin * (0.5f * dt);
    Vec3 u = q.u + half * q.w + cross(half, q.u);
    float w = q.w - inner(half, q.u);
    s.over_norm = 1 / sqrt(inner(u, u) + w * w);
    s.orientation.u = u * s.over_norm;
    s.orientation.w = w * s.over_norm;
    return s;
}

TASK(rigid_bodies, float dt; Floats inertia, torque, orientation, spin, position, velocity,
                             new_orientation, new_spin, new_position, new_velocity)
{
    EACH_VECTOR (i) {
#pragma unroll
        for (uniform int part = 0; part < 3; part++) {
            int within = part * programCount + programIndex;
            int k = 3 * i + within;
            float v = a.velocity[k] + select(within % 3 == 1, -9.81f * a.dt, 0.0f);
            a.new_velocity[k] = v;
            a.new_position[k] = a.position[k] + v * a.dt;
        }
        Step s = step(a.dt, load33(a.inertia, i), load3(a.torque, i), load4(a.orientation, i),
                      load3(a.spin, i));
        store3(a.new_spin, i, s.spin);
        store4(a.new_orientation, i, s.orientation.u, s.orientation.w);
    }
}

TASK(rigid_bodies_backward, float dt; Dual inertia, torque, orientation, spin, position, velocity,
                                      new_orientation, new_spin, new_position, new_velocity)
{
    EACH_VECTOR (i) {
#pragma unroll
        for (uniform int part = 0; part < 3; part++) {
            int k = 3 * i + part * programCount + programIndex;
            float g = take(a.new_position.grad, k);
            a.position.grad[k] += g;
            a.velocity.grad[k] += take(a.new_velocity.grad, k) + g * a.dt;
        }
        Mat33 inertia = load33(a.inertia.value, i);
        Vec3 torque = load3(a.torque.value, i), spin = load3(a.spin.value, i);
        Quat q = load4(a.orientation.value, i), g = load4(a.new_orientation.grad, i);
        clear_floats(a.new_orientation.grad + 4 * i, 4);
        Step s = step(a.dt, inertia, torque, q, spin);

        float radial = inner(g.u, s.orientation.u) + g.w * s.orientation.w;
        g.u = (g.u - s.orientation.u * radial) * s.over_norm;
        g.w = (g.w - s.orientation.w * radial) * s.over_norm;
        Vec3 half = s.spin * (0.5f * a.dt);
        Quat of_q = {g.u + cross(g.u, half) - half * g.w, g.w + inner(g.u, half)};
        Vec3 of_spin =
            take3(a.new_spin.grad, i) + (g.u * q.w + cross(q.u, g.u) - q.u * g.w) * (0.5f * a.dt);

        Vec3 of_body_spin = turn_adjoint(q, 1, s.new_body_spin, of_spin, of_q);
        Vec3 of_net = times(s.inverse_transposed, of_body_spin) * a.dt;
        Vec3 of_momentum = cross(s.body_spin, of_net);
        of_body_spin = of_body_spin + cross(of_net, s.momentum) + times(of_momentum, inertia);
        add33(a.inertia.grad, i,
              mat33(s.body_spin * of_momentum.x - s.change * of_net.x,
                    s.body_spin * of_momentum.y - s.change * of_net.y,
                    s.body_spin * of_momentum.z - s.change * of_net.z));
        add3(a.torque.grad, i, turn_adjoint(q, -1, torque, of_net, of_q));
        add3(a.spin.grad, i, turn_adjoint(q, -1, spin, of_body_spin, of_q));
        Quat change;
        store4((Floats)&change, 0, of_q.u, of_q.w);
        add_floats(a.orientation.grad + 4 * i, (Floats)&change, 4);
    }
}
