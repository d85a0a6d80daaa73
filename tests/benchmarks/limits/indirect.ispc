// Kernels that gather and scatter. Where the CPU's gather may lose to plain loads, there is a
// version of each kind, and the faster counts.
#include "task.isph"
#include "vectors.isph"

// Lanes work out a block of indices, and scalar code then follows them.
#define BLOCK 256
#define EACH_BLOCK(first, count) \
    for (uniform int first = begin, count; (count = min(BLOCK, end - first)) > 0; first += BLOCK)

#define BINS 256

// Four tables, so that equal neighbours do not wait for each other's stores.
TASK(histogram, float low, scale; Floats x; IntSums counts)
{
    uniform int tables[4][BINS], bins[BLOCK];
    memset(tables, 0, sizeof(uniform int) * 4 * BINS);
    EACH_BLOCK (first, count) {
        foreach (k = 0 ... count)
            bins[k] = clamp((int)((a.x[first + k] - a.low) * a.scale), 0, BINS - 1);
        for (uniform int k = 0; k < count; k += 4) {
            tables[0][bins[k]]++, tables[1][bins[k + 1]]++;
            tables[2][bins[k + 2]]++, tables[3][bins[k + 3]]++;
        }
    }
    Ints counts = own(a.counts, worker);
    foreach (k = 0 ... BINS)
        counts[k] += tables[0][k] + tables[1][k] + tables[2][k] + tables[3][k];
}

// Two pixels side by side are one load of 64 bits.
typedef uniform int64 *uniform Pairs;

struct Samples {
    int offset[BLOCK];
    int64 top[BLOCK], bottom[BLOCK];
};

static inline void fetch(uniform Samples &s, Floats image, uniform int side, Floats xs, Floats ys,
                         uniform int count)
{
    foreach (k = 0 ... count)
        s.offset[k] = (int)ys[k] * side + (int)xs[k];
    Floats next_row = image + side;
#pragma unroll 4
    for (uniform int k = 0; k < count; k++) {
        uniform int64 offset = s.offset[k];
        s.top[k] = *((Pairs)(image + offset));
        s.bottom[k] = *((Pairs)(next_row + offset));
    }
}

static inline float left_of(int64 pair)
{
    return floatbits((int)pair);
}
static inline float right_of(int64 pair)
{
    return floatbits((int)((unsigned int64)pair >> 32));
}
static inline float lerp(float from, float to, float t)
{
    return from + (to - from) * t;
}

TASK(bilinear, Floats image, xs, ys, out; int side)
{
    uniform Samples s;
    EACH_BLOCK (first, count) {
        Floats xs = a.xs + first, ys = a.ys + first;
        fetch(s, a.image, a.side, xs, ys, count);
        foreach (k = 0 ... count) {
            float fx = xs[k] - (int)xs[k], fy = ys[k] - (int)ys[k];
            a.out[first + k] = lerp(lerp(left_of(s.top[k]), right_of(s.top[k]), fx),
                                    lerp(left_of(s.bottom[k]), right_of(s.bottom[k]), fx), fy);
        }
    }
}

TASK(bilinear_by_gathers, Floats image, xs, ys, out; int side)
{
    foreach (i = begin... end) {
        int column = (int)a.xs[i], row = (int)a.ys[i];
        int at = row * a.side + column;
        float fx = a.xs[i] - column, fy = a.ys[i] - row;
        a.out[i] = lerp(lerp(a.image[at], a.image[at + 1], fx),
                        lerp(a.image[at + a.side], a.image[at + a.side + 1], fx), fy);
    }
}

TASK(bilinear_backward, Dual image, xs, ys, out; FloatSums image_grad; int side)
{
    uniform Samples s;
    uniform float weights[4][BLOCK];
    Floats sums = own(a.image_grad, worker);
    EACH_BLOCK (first, count) {
        Floats xs = a.xs.value + first, ys = a.ys.value + first;
        fetch(s, a.image.value, a.side, xs, ys, count);
        foreach (k = 0 ... count) {
            float fx = xs[k] - (int)xs[k], fy = ys[k] - (int)ys[k], g = take(a.out.grad, first + k);
            float p = left_of(s.top[k]), q = right_of(s.top[k]);
            float r = left_of(s.bottom[k]), t = right_of(s.bottom[k]);
            float lower = g * fy;
            float upper = g - lower;
            a.xs.grad[first + k] += upper * (q - p) + lower * (t - r);
            a.ys.grad[first + k] += g * (lerp(r, t, fx) - lerp(p, q, fx));
            weights[0][k] = upper - upper * fx, weights[1][k] = upper * fx;
            weights[2][k] = lower - lower * fx, weights[3][k] = lower * fx;
        }
        for (uniform int k = 0; k < count; k++) {
            Floats top = sums + s.offset[k];
            Floats bottom = top + a.side;
            top[0] += weights[0][k], top[1] += weights[1][k];
            bottom[0] += weights[2][k], bottom[1] += weights[3][k];
        }
    }
}

// A block of vectors, by component.
struct Block3 {
    float x[BLOCK], y[BLOCK], z[BLOCK];
};

static inline Vec3 get(uniform Block3 &b, int k)
{
    return vec3(b.x[k], b.y[k], b.z[k]);
}
static inline void put(uniform Block3 &b, int k, Vec3 v)
{
    b.x[k] = v.x, b.y[k] = v.y, b.z[k] = v.z;
}

// For each spring, the value at its second end less that at its first.
static inline void differences(uniform Block3 &b, Floats points, Ints ends, uniform int count,
                               uniform bool gathers)
{
    if (gathers)
        foreach (k = 0 ... count) {
            int64 pair = ((Pairs)ends)[k];
            int i = 3 * (int)pair, j = 3 * (int)((unsigned int64)pair >> 32);
            put(b, k,
                vec3(points[j] - points[i], points[j + 1] - points[i + 1],
                     points[j + 2] - points[i + 2]));
        }
    else
        for (uniform int k = 0; k < count; k++) {
            Floats p = points + 3 * ends[2 * k], q = points + 3 * ends[2 * k + 1];
            b.x[k] = q[0] - p[0], b.y[k] = q[1] - p[1], b.z[k] = q[2] - p[2];
        }
}

// Adds to each spring's first end, and takes from its second.
static inline void spread(uniform Block3 &b, Floats points, Ints ends, uniform int count)
{
    for (uniform int k = 0; k < count; k++) {
        Floats p = points + 3 * ends[2 * k], q = points + 3 * ends[2 * k + 1];
        uniform float x = b.x[k], y = b.y[k], z = b.z[k];
        p[0] += x, p[1] += y, p[2] += z;
        q[0] -= x, q[1] -= y, q[2] -= z;
    }
}

TASK(springs, float stiffness, damping; Ints ends; Floats rest, position, velocity; FloatSums force;
     int gathers)
{
    uniform Block3 offsets, motions;
    EACH_BLOCK (first, count) {
        Ints ends = a.ends + 2 * first;
        differences(offsets, a.position, ends, count, a.gathers);
        differences(motions, a.velocity, ends, count, a.gathers);
        foreach (k = 0 ... count) {
            float length = sqrt(inner(get(offsets, k), get(offsets, k)));
            Vec3 direction = get(offsets, k) * (1 / length);
            float speed = inner(get(motions, k), direction);
            put(offsets, k,
                direction * (a.stiffness * (length - a.rest[first + k]) + a.damping * speed));
        }
        spread(offsets, own(a.force, worker), ends, count);
    }
}

TASK(springs_backward, float stiffness, damping; Ints ends; Dual rest, position, velocity, force;
     FloatSums position_grad, velocity_grad; int gathers)
{
    uniform Block3 offsets, motions, seeds;
    EACH_BLOCK (first, count) {
        Ints ends = a.ends + 2 * first;
        differences(offsets, a.position.value, ends, count, a.gathers);
        differences(motions, a.velocity.value, ends, count, a.gathers);
        differences(seeds, a.force.grad, ends, count, a.gathers);
        foreach (k = 0 ... count) {
            // This is minus the pull's gradient, as `spread` wants minus that of a difference.
            Vec3 g = get(seeds, k), motion = get(motions, k);
            float length = sqrt(inner(get(offsets, k), get(offsets, k)));
            float inverse = 1 / length;
            Vec3 direction = get(offsets, k) * inverse;
            float tension = a.stiffness * (length - a.rest.value[first + k]) +
                            a.damping * inner(motion, direction);
            float of_tension = inner(g, direction);
            Vec3 of_direction = (g * tension + motion * (a.damping * of_tension)) * inverse;
            a.rest.grad[first + k] += a.stiffness * of_tension;
            put(offsets, k,
                of_direction +
                    direction * (a.stiffness * of_tension - inner(of_direction, direction)));
            put(motions, k, direction * (a.damping * of_tension));
        }
        spread(offsets, own(a.position_grad, worker), ends, count);
        spread(motions, own(a.velocity_grad, worker), ends, count);
    }
}

TASK(spmv, Ints offsets, columns; Doubles values, x, y)
{
    for (uniform int row = begin; row < end; row++) {
        uniform double total = 0;
#pragma nounroll
        for (uniform int64 k = a.offsets[row], stop = a.offsets[row + 1]; k < stop; k++)
            total += a.values[k] * a.x[a.columns[k]];
        a.y[row] = total;
    }
}

TASK(spmv_by_gathers, Ints offsets, columns; Doubles values, x, y)
{
    for (uniform int row = begin; row < end; row++) {
        double total = 0;
        foreach (k = a.offsets[row]... a.offsets[row + 1])
            total += a.values[k] * a.x[a.columns[k]];
        a.y[row] = reduce_add(total);
    }
}

struct DoubleDual {
    Doubles value, grad;
};

TASK(spmv_backward, Ints offsets, columns; DoubleDual values, x, y; DoubleSums x_grad)
{
    Doubles sums = own(a.x_grad, worker);
    for (uniform int row = begin; row < end; row++) {
        uniform double g = a.y.grad[row];
        a.y.grad[row] = 0;
#pragma nounroll
        for (uniform int64 k = a.offsets[row], stop = a.offsets[row + 1]; k < stop; k++) {
            uniform int column = a.columns[k];
            a.values.grad[k] += g * a.x.value[column];
            sums[column] += g * a.values.value[k];
        }
    }
}
