// Work on bytes, in 16-bit lanes. It is also built for the targets that have narrow masks.
#include "task.isph"

#define SOBEL(rate, left, j, right)                                              \
    {                                                                            \
        rate int16 falling = (rate int16)below[right] - (rate int16)above[left]; \
        rate int16 rising = (rate int16)above[right] - (rate int16)below[left];  \
        rate int16 across = (rate int16)here[right] - (rate int16)here[left];    \
        rate int16 down = (rate int16)below[j] - (rate int16)above[j];           \
        across += across + falling + rising;                                     \
        down += down + falling - rising;                                         \
        rate int16 sum = max(across, -across) + max(down, -down);                \
        edges[j] = (rate unsigned int8)min(sum, (rate int16)255);                \
    }

TASK(sobel, Bytes image, edges; int rows, columns)
{
    uniform int last = a.columns - 1;
    for (uniform int i = begin; i < end; i++) {
        Bytes here = a.image + i * a.columns, edges = a.edges + i * a.columns;
        Bytes above = i > 0 ? here - a.columns : here;
        Bytes below = i < a.rows - 1 ? here + a.columns : here;
        SOBEL(uniform, 0, 0, 1);
        // No CPU before AVX-512 masks bytes, so the last vector overlaps the one before it.
        for (uniform int first = 1; first < last; first += programCount) {
            int j = min(first, last - programCount) + programIndex;
            SOBEL(varying, j - 1, j, j + 1);
        }
        SOBEL(uniform, last - 1, last, last);
    }
}
