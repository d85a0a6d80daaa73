// Stencils, with their ends peeled. Items are rows, or planes.
//
// Each of these stencils is its own transpose, edges included, so an adjoint gathers as the kernel
// does. It clears the output's gradient one item behind, while that is in the cache, and leaves
// the items that other workers read to `clear_borders`.
#include "task.isph"

// Runs CELL(left, j, right) along a row, in which neighbours are `step` apart. The last vector
// is masked.
#define CLAMPED_ROW(CELL, length, step)                                                            \
    for (uniform int j = 0; j < step; j++)                                                         \
        CELL(j, j, j + step);                                                                      \
    foreach (j = step ... length - step)                                                           \
        CELL(j - step, j, j + step);                                                               \
    for (uniform int j = length - step; j < length; j++)                                           \
        CELL(j - step, j, j)

#define CLAMPED_NEIGHBOURS(array, i, count, size)                                                  \
    Floats here = array + i * size;                                                                \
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

#define WAVE(left, j, right) (2 * here[j] + a.c * (above[j] + below[j] + here[left] + here[right] - 4 * here[j]))

TASK(wave_2d, float c; Floats before, u, after; int rows, columns)
{
    for (uniform int i = begin; i < end; i++) {
        CLAMPED_NEIGHBOURS(a.u, i, a.rows, a.columns);
        Floats before = a.before + i * a.columns, after = a.after + i * a.columns;
#define WAVE_CELL(left, j, right) after[j] = WAVE(left, j, right) - before[j]
        CLAMPED_ROW(WAVE_CELL, a.columns, 1);
    }
}

TASK(wave_2d_backward, float c; Dual before, u, after; int rows, columns)
{
    for (uniform int i = begin; i < end; i++) {
        CLAMPED_NEIGHBOURS(a.after.grad, i, a.rows, a.columns);
        Floats before = a.before.grad + i * a.columns, u = a.u.grad + i * a.columns;
#define WAVE_ADJOINT(left, j, right) u[j] += WAVE(left, j, right), before[j] -= here[j]
        CLAMPED_ROW(WAVE_ADJOINT, a.columns, 1);
        if (i - 1 > begin)
            clear_item(a.after.grad, i - 1, a.columns);
    }
}

// Rows are short, so a vector's neighbours along the row come from whole loads, with the end
// lanes replaced. That reads one float beyond the array, which is padded.
static inline void heat_plane(uniform float alpha, Floats source, Floats target, uniform int i,
                              uniform int side, uniform bool accumulate)
{
    CLAMPED_NEIGHBOURS(source, i, side, side * side);
    for (uniform int j = 0; j < side; j++) {
        Floats row = here + j * side, up = above + j * side, down = below + j * side;
        Floats front = j > 0 ? row - side : row, back = j < side - 1 ? row + side : row;
        Floats out = target + (i * side + j) * side;
#define HEAT_VECTOR(first, left, right)                                                            \
    {                                                                                              \
        int k = first + programIndex;                                                              \
        float around = up[k] + down[k] + (front[k] + back[k]) + (left + right);                    \
        float value = row[k] + alpha * (around - 6 * row[k]);                                      \
        out[k] = accumulate ? out[k] + value : value;                                              \
    }
        HEAT_VECTOR(0, select(programIndex == 0, row[k], row[k - 1]), row[k + 1]);
        for (uniform int first = programCount; first < side - programCount; first += programCount)
            HEAT_VECTOR(first, row[k - 1], row[k + 1]);
        HEAT_VECTOR(side - programCount, row[k - 1], select(programIndex == programCount - 1, row[k], row[k + 1]));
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

#define COLUMN(j) (above[j] + here[j] + below[j])
#define BLOCK(left, j, right) (COLUMN(left) + COLUMN(j) + COLUMN(right))

TASK(life, Ints cells, after; int rows, columns)
{
    uniform int last = a.columns - 1;
    for (uniform int i = begin; i < end; i++) {
        Ints here = a.cells + i * a.columns, after = a.after + i * a.columns;
        Ints above = a.cells + (i + a.rows - 1) % a.rows * a.columns;
        Ints below = a.cells + (i + 1) % a.rows * a.columns;
#define LIFE_CELL(left, j, right) after[j] = ((BLOCK(left, j, right) == 3) | ((BLOCK(left, j, right) == 4) & (here[j] == 1))) ? 1 : 0
        LIFE_CELL(last, 0, 1);
        foreach (j = 1 ... last)
            LIFE_CELL(j - 1, j, j + 1);
        LIFE_CELL(last - 1, last, 0);
    }
}

// A row's pixels and channels are one axis, of `length` floats.
TASK(blur_rgb, Floats image, blurred; int rows, length)
{
    for (uniform int i = begin; i < end; i++) {
        CLAMPED_NEIGHBOURS(a.image, i, a.rows, a.length);
        Floats out = a.blurred + i * a.length;
#define BLUR_CELL(left, j, right) out[j] = BLOCK(left, j, right) / 9
        CLAMPED_ROW(BLUR_CELL, a.length, 3);
    }
}

TASK(blur_rgb_backward, Dual image, blurred; int rows, length)
{
    for (uniform int i = begin; i < end; i++) {
        CLAMPED_NEIGHBOURS(a.blurred.grad, i, a.rows, a.length);
        Floats out = a.image.grad + i * a.length;
#define BLUR_ADJOINT(left, j, right) out[j] += BLOCK(left, j, right) / 9
        CLAMPED_ROW(BLUR_ADJOINT, a.length, 3);
        if (i - 1 > begin)
            clear_item(a.blurred.grad, i - 1, a.length);
    }
}
