// The method of kp.svd3: one-sided Jacobi, a sort, and a QR by plane rotations. Nothing is
// rescaled against overflow.
#include "task.isph"
#include "vectors.isph"

#define MOST_SWEEPS 12
#define EPSILON_SQUARED 0x1p-46f

static inline void rotate_pair(Vec3 &x, Vec3 &y, float c, float s)
{
    Vec3 first = x * c + y * s;
    y = y * c - x * s;
    x = first;
}

static inline void orthogonalize(Vec3 &x, Vec3 &y, Vec3 &vx, Vec3 &vy)
{
    float gap = inner(x, x) - inner(y, y);
    float rise = floatbits(intbits(2 * inner(x, y)) ^ signbits(gap));
    float run = abs(gap) + sqrt(gap * gap + rise * rise) + EPSILON_SQUARED;
    float inverse = 1 / sqrt(run * run + rise * rise);
    rotate_pair(x, y, run * inverse, rise * inverse);
    rotate_pair(vx, vy, run * inverse, rise * inverse);
}

static inline bool is_oblique(Vec3 x, Vec3 y, float tolerance)
{
    return inner(x, y) * inner(x, y) > tolerance * (inner(x, x) + inner(y, y));
}

static inline void longer_first(Vec3 &x, Vec3 &y, Vec3 &vx, Vec3 &vy)
{
    bool swap = inner(x, x) < inner(y, y);
    Vec3 first = where(swap, y, x), v_first = where(swap, vy, vx);
    y = where(swap, negated(x), y), vy = where(swap, negated(vx), vy);
    x = first, vx = v_first;
}

static inline void eliminate(float pivot, float entry, Vec3 &x, Vec3 &y, Vec3 &ux, Vec3 &uy)
{
    float inverse = 1 / sqrt(pivot * pivot + entry * entry);
    rotate_pair(x, y, pivot * inverse, entry * inverse);
    rotate_pair(ux, uy, pivot * inverse, entry * inverse);
}

// The rows of ut and vt are the singular vectors.
static inline Vec3 decompose(Mat33 m, Mat33 &ut, Mat33 &vt)
{
    Mat33 b = transpose(m);
    ut = vt = mat33(vec3(1, 0, 0), vec3(0, 1, 0), vec3(0, 0, 1));
    float tolerance = EPSILON_SQUARED * (inner(b.x, b.x) + inner(b.y, b.y) + inner(b.z, b.z));
    for (uniform int sweep = 0; sweep < MOST_SWEEPS; sweep++) {
        orthogonalize(b.x, b.y, vt.x, vt.y);
        orthogonalize(b.y, b.z, vt.y, vt.z);
        orthogonalize(b.z, b.x, vt.z, vt.x);
        if (none(is_oblique(b.x, b.y, tolerance) | is_oblique(b.y, b.z, tolerance)))
            break;
    }
    longer_first(b.x, b.y, vt.x, vt.y);
    longer_first(b.x, b.z, vt.x, vt.z);
    longer_first(b.y, b.z, vt.y, vt.z);
    Mat33 r = transpose(b);
    eliminate(r.x.x, r.y.x, r.x, r.y, ut.x, ut.y);
    eliminate(r.x.x, r.z.x, r.x, r.z, ut.x, ut.z);
    eliminate(r.y.y, r.z.y, r.y, r.z, ut.y, ut.z);
    return vec3(r.x.x, r.y.y, r.z.z);
}

static inline Vec3 clamped(Vec3 v, uniform float limit)
{
    float low = 1 - limit, high = 1 + limit;
    return vec3(clamp(v.x, low, high), clamp(v.y, low, high), clamp(v.z, low, high));
}

TASK(svd, float limit; Floats deformation, elastic)
{
    EACH_VECTOR (i) {
        Mat33 ut, vt;
        Vec3 kept = clamped(decompose(load33(a.deformation, i), ut, vt), a.limit);
        store33(a.elastic, i,
                times(transpose(ut), mat33(vt.x * kept.x, vt.y * kept.y, vt.z * kept.z)));
    }
}

// In the singular vectors' frame, a function of the singular values scales the symmetric and the
// skew part of each pair of entries by a divided difference.
static inline void scale_pair(float &upper, float &lower, float s, float t, float fs, float ft)
{
    float symmetric = (upper + lower) * select(s == t, 0.0f, 0.5f * (fs - ft) / (s - t));
    float skew = (upper - lower) * (0.5f * (fs + ft) / (s + t));
    upper = symmetric + skew, lower = symmetric - skew;
}

TASK(svd_backward, float limit; Dual deformation, elastic)
{
    EACH_VECTOR (i) {
        Mat33 ut, vt;
        Vec3 sigma = decompose(load33(a.deformation.value, i), ut, vt);
        Vec3 kept = clamped(sigma, a.limit);
        Mat33 g = times(times(ut, load33(a.elastic.grad, i)), transpose(vt));
        clear_floats(a.elastic.grad + 9 * i, 9);
        g.x.x = select(kept.x == sigma.x, g.x.x, 0.0f);
        g.y.y = select(kept.y == sigma.y, g.y.y, 0.0f);
        g.z.z = select(kept.z == sigma.z, g.z.z, 0.0f);
        scale_pair(g.x.y, g.y.x, sigma.x, sigma.y, kept.x, kept.y);
        scale_pair(g.x.z, g.z.x, sigma.x, sigma.z, kept.x, kept.z);
        scale_pair(g.y.z, g.z.y, sigma.y, sigma.z, kept.y, kept.z);
        add33(a.deformation.grad, i, times(transpose(ut), times(g, vt)));
    }
}
