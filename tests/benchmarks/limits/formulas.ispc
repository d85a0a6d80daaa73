// Kernels that are bound by arithmetic on scalars. exp, log and the like are ISPC's own.
#include "task.isph"

// Lanes that have finished run on, uncounted, which spares a blend for each variable.
TASK(mandelbrot, int limit; float spacing; Ints counts; int columns)
{
    for (uniform int i = begin; i < end; i++)
        foreach (j = 0 ... a.columns) {
            float cx = j * a.spacing - 2, cy = i * a.spacing - 1.25f, x = 0, y = 0;
            int count = 0;
            for (uniform int trip = 0; trip < a.limit; trip++) {
                bool inside = x * x + y * y < 4;
                if (none(inside))
                    break;
                count -= sign_extend(inside);
                float next = x * x - y * y + cx;
                y = 2 * x * y + cy;
                x = next;
            }
            a.counts[i * a.columns + j] = count;
        }
}

TASK(collatz, Ints starts, lengths)
{
    foreach (i = begin... end) {
        int n = a.starts[i], steps = 0;
        int going = sign_extend(n != 1);
        while (any(going != 0)) {
            steps -= going;
            n = select((n & 1) == 0, n >> 1, 3 * n + 1);
            going &= sign_extend(n != 1);
        }
        a.lengths[i] = steps;
    }
}

// Abramowitz and Stegun, 26.2.17, and the derivative of that formula.
static inline float normal_cdf(float d, float &slope)
{
    const uniform float c1 = 0.31938153f, c2 = -0.356563782f, c3 = 1.781477937f;
    const uniform float c4 = -1.821255978f, c5 = 1.330274f;
    float k = 1 / (1 + 0.2316419f * abs(d)), density = 0.39894228f * exp(-0.5f * d * d);
    float tail = density * k * (c1 + k * (c2 + k * (c3 + k * (c4 + k * c5))));
    float growth = c1 + k * (2 * c2 + k * (3 * c3 + k * (4 * c4 + k * (5 * c5))));
    slope = abs(d) * tail + density * growth * 0.2316419f * k * k;
    return select(d > 0, 1 - tail, tail);
}

TASK(black_scholes, float rate, volatility; Floats spot, strike, years, call)
{
    foreach (i = begin... end) {
        float spot = a.spot[i], strike = a.strike[i], years = a.years[i], unused;
        float spread = a.volatility * sqrt(years);
        float d = (log(spot / strike) + a.rate * years) / spread + 0.5f * spread;
        a.call[i] = spot * normal_cdf(d, unused) -
                    strike * exp(-a.rate * years) * normal_cdf(d - spread, unused);
    }
}

TASK(black_scholes_backward, float rate, volatility; Dual spot, strike, years, call)
{
    foreach (i = begin... end) {
        float spot = a.spot.value[i], strike = a.strike.value[i], years = a.years.value[i];
        float spread = a.volatility * sqrt(years);
        float over_spread = 1 / spread;
        float centre = (log(spot / strike) + a.rate * years) * over_spread;
        float discount = exp(-a.rate * years), g = take(a.call.grad, i), slope1, slope2;
        float n1 = normal_cdf(centre + 0.5f * spread, slope1);
        float n2 = normal_cdf(centre - 0.5f * spread, slope2);
        float g1 = g * spot * slope1, g2 = -g * strike * discount * slope2;
        float of_log = (g1 + g2) * over_spread;
        float of_spread = 0.5f * (g1 - g2) - of_log * centre;
        a.spot.grad[i] += g * n1 + of_log / spot;
        a.strike.grad[i] -= g * discount * n2 + of_log / strike;
        a.years.grad[i] += a.rate * (of_log + g * strike * discount * n2) +
                           of_spread * (0.5f * a.volatility * a.volatility) * over_spread;
    }
}

TASK(haversine, float home_latitude, home_longitude; Floats latitude, longitude, distance)
{
    uniform float home_cosine = cos(a.home_latitude);
    foreach (i = begin... end) {
        float north = sin(0.5f * (a.latitude[i] - a.home_latitude));
        float east = sin(0.5f * (a.longitude[i] - a.home_longitude));
        float h = north * north + home_cosine * cos(a.latitude[i]) * east * east;
        a.distance[i] = 12742 * asin(sqrt(h));
    }
}

TASK(haversine_backward, float home_latitude, home_longitude; Dual latitude, longitude, distance)
{
    uniform float home_cosine = cos(a.home_latitude);
    foreach (i = begin... end) {
        float north, north_cosine, east, east_cosine, sine, cosine;
        sincos(0.5f * (a.latitude.value[i] - a.home_latitude), &north, &north_cosine);
        sincos(0.5f * (a.longitude.value[i] - a.home_longitude), &east, &east_cosine);
        sincos(a.latitude.value[i], &sine, &cosine);
        float h = north * north + home_cosine * cosine * east * east;
        float g = 6371 * take(a.distance.grad, i) / sqrt(h * (1 - h));
        a.latitude.grad[i] += g * (north * north_cosine - home_cosine * sine * east * east);
        a.longitude.grad[i] += g * home_cosine * cosine * east * east_cosine;
    }
}

static inline unsigned int pcg(unsigned int x)
{
    x = x * 747796405u + 2891336453u;
    x = (x ^ (x >> ((x >> 28) + 4))) * 277803737u;
    return x ^ (x >> 22);
}

static inline float unit(unsigned int state)
{
    return (float)(int)(state >> 8) * 0x1p-24f;
}

TASK(monte_carlo, int seed, steps; float drift, volatility, strike; Floats payoff)
{
    foreach (i = begin... end) {
        unsigned int state = pcg(a.seed + pcg(i));
        float price = 1, total = 0;
        for (uniform int step = 0; step < a.steps; step++) {
            unsigned int first = pcg(state);
            state = pcg(first);
            float radius = sqrt(-2 * log(unit(first) + 5.96e-8f));
            price *= exp(a.drift + a.volatility * radius * cos(6.2831853f * unit(state)));
            total += price;
        }
        a.payoff[i] = max(total / a.steps - a.strike, 0.0f);
    }
}
