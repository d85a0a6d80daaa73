// Stencils, with their ends peeled. Items are rows or planes, and rows are whole vectors.
//
// Each of these stencils is its own transpose, edges included, so an adjoint gathers as the kernel
// does. It clears the output's gradient one item behind, while that is in the cache, and leaves
// the items that other workers read to `clear_borders`.
#include "task.isph"

// Runs CELL(LEFT, RIGHT) at each vector `j` of a row, where LEFT(row) and RIGHT(row) are the
// neighbours, `step` away. Beyond an end they are `wrap` away, in the other direction. The end
// vectors load a little outside the array, which is padded, and discard it.
#define INNER_LEFT(row) row[j - step]
#define INNER_RIGHT(row) row[j + step]
#define END_LEFT(row) select(programIndex < step, row[j + wrap], row[j - step])
#define END_RIGHT(row) select(programIndex >= programCount - step, row[j - wrap], row[j + step])
#define ALONG_ROW(CELL, length, neighbour_step, wrap_step)                                       \
    {                                                                                            \
        const uniform int step = neighbour_step, wrap = wrap_step, last = length - programCount; \
        {                                                                                        \
            int j = programIndex;                                                                \
            CELL(END_LEFT, INNER_RIGHT);                                                         \
        }                                                                                        \
        for (uniform int first = programCount; first < last; first += programCount) {            \
            int j = first + programIndex;                                                        \
            CELL(INNER_LEFT, INNER_RIGHT);                                                       \
        }                                                                                        \
        int j = last + programIndex;                                                             \
        CELL(INNER_LEFT, END_RIGHT);                                                             \
    }

#define CLAMPED_NEIGHBOURS(array, i, count, size) \
    Floats here = array + i * size;               \
    Floats above = i > 0 ? here - size : here, below = i < count - 1 ? here + size : here

static inline void clear_item(Floats array, uniform int i, uniform int size)
{
    Floats item = array + i * size;
    foreach (j = 0 ... size)
        item[j] = 0;
}

TASK(clear_borders, Floats grad; int size)
{
    clear_item(a.grad, begin, a.size);
    clear_item(a.grad, end - 1, a.size);
}

#define WAVE(LEFT, RIGHT) \
    (2 * here[j] + a.c * (above[j] + below[j] + LEFT(here) + RIGHT(here) - 4 * here[j]))

TASK(wave_2d, float c; Floats before, u, after; int rows, columns)
{
    for (uniform int i = begin; i < end; i++) {
        CLAMPED_NEIGHBOURS(a.u, i, a.rows, a.columns);
        Floats before = a.before + i * a.columns, after = a.after + i * a.columns;
#define WAVE_CELL(LEFT, RIGHT) after[j] = WAVE(LEFT, RIGHT) - before[j]
        ALONG_ROW(WAVE_CELL, a.columns, 1, 0);
    }
}

TASK(wave_2d_backward, float c; Dual before, u, after; int rows, columns)
{
    for (uniform int i = begin; i < end; i++) {
        CLAMPED_NEIGHBOURS(a.after.grad, i, a.rows, a.columns);
        Floats before = a.before.grad + i * a.columns, u = a.u.grad + i * a.columns;
#define WAVE_ADJOINT(LEFT, RIGHT) \
    float g = here[j];            \
    u[j] += WAVE(LEFT, RIGHT), before[j] -= g
        ALONG_ROW(WAVE_ADJOINT, a.columns, 1, 0);
        if (i - 1 > begin)
            clear_item(a.after.grad, i - 1, a.columns);
    }
}

static inline void heat_plane(uniform float alpha, Floats source, Floats target, uniform int i,
                              uniform int side, uniform bool accumulate)
{
    CLAMPED_NEIGHBOURS(source, i, side, side * side);
    for (uniform int line = 0; line < side; line++) {
        Floats row = here + line * side, up = above + line * side, down = below + line * side;
        Floats front = line > 0 ? row - side : row, back = line < side - 1 ? row + side : row;
        Floats out = target + (i * side + line) * side;
#define HEAT_CELL(LEFT, RIGHT)                                                        \
    float around = up[j] + down[j] + (front[j] + back[j]) + (LEFT(row) + RIGHT(row)); \
    float value = row[j] + alpha * (around - 6 * row[j]);                             \
    out[j] = accumulate ? out[j] + value : value
        ALONG_ROW(HEAT_CELL, side, 1, 0);
    }
}

TASK(heat_3d, float alpha; Floats t, after; int side)
{
    for (uniform int i = begin; i < end; i++)
        heat_plane(a.alpha, a.t, a.after, i, a.side, false);
}

TASK(heat_3d_backward, float alpha; Dual t, after; int side)
{
    for (uniform int i = begin; i < end; i++) {
        heat_plane(a.alpha, a.after.grad, a.t.grad, i, a.side, true);
        if (i - 1 > begin)
            clear_item(a.after.grad, i - 1, a.side * a.side);
    }
}

#define CENTRE(row) row[j]
#define COLUMN(AT) (AT(above) + AT(here) + AT(below))
#define BLOCK(LEFT, RIGHT) (COLUMN(LEFT) + COLUMN(CENTRE) + COLUMN(RIGHT))

TASK(life, Ints cells, after; int rows, columns)
{
    for (uniform int i = begin; i < end; i++) {
        Ints here = a.cells + i * a.columns, after = a.after + i * a.columns;
        Ints above = a.cells + (i + a.rows - 1) % a.rows * a.columns;
        Ints below = a.cells + (i + 1) % a.rows * a.columns;
#define LIFE_CELL(LEFT, RIGHT) \
    after[j] = select(((BLOCK(LEFT, RIGHT) - here[j]) | here[j]) == 3, 1, 0)
        ALONG_ROW(LIFE_CELL, a.columns, 1, a.columns - 1);
    }
}

// A row's pixels and channels are one axis, of `length` floats.
TASK(blur_rgb, Floats image, blurred; int rows, length)
{
    for (uniform int i = begin; i < end; i++) {
        CLAMPED_NEIGHBOURS(a.image, i, a.rows, a.length);
        Floats out = a.blurred + i * a.length;
#define BLUR_CELL(LEFT, RIGHT) out[j] = BLOCK(LEFT, RIGHT) / 9
        ALONG_ROW(BLUR_CELL, a.length, 3, 0);
    }
}

TASK(blur_rgb_backward, Dual image, blurred; int rows, length)
{
    for (uniform int i = begin; i < end; i++) {
        CLAMPED_NEIGHBOURS(a.blurred.grad, i, a.rows, a.length);
        Floats out = a.image.grad + i * a.length;
#define BLUR_ADJOINT(LEFT, RIGHT) out[j] += BLOCK(LEFT, RIGHT) / 9
        ALONG_ROW(BLUR_ADJOINT, a.length, 3, 0);
        if (i - 1 > begin)
            clear_item(a.blurred.grad, i - 1, a.length);
    }
}
