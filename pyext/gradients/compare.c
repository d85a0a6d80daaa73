#include "gradients/compare.h"

#include "arrays/array_create.h"
#include "gradients/saved.h"
#include "graphs/capture.h"

#include <string.h>
#include <zlib.h>

/* A launch costs about as much as zlib takes for CRC_BYTES, and then runs at the memory's rate. */
enum { CRC_BYTES = 8 << 10, WORDS_PER_LAUNCH = 1 << 30 };

static bool sum_hashes(KpState *state, const KpArray *packed, KpType word, int64_t *sum)
{
    int64_t word_bytes = kp_element_bytes(word), count = kp_array_bytes(packed) / word_bytes;
    KpArray *total = kp_new_scratch(state, packed->device, KP_U64, 1, -1, true);
    KpView words = kp_view_with(&packed->view, word, &(KpAxes){1, {count}, {word_bytes}});
    words.holdings = NULL;
    bool done = total;
    for (int64_t first = 0; done && first < count; first += WORDS_PER_LAUNCH) {
        words.data = packed->view.data + first * word_bytes;
        words.shape[0] = Py_MIN(count - first, WORDS_PER_LAUNCH);
        done = kp_run_helper(state, "digest", packed->device, &(KpExtents){{words.shape[0]}, 1},
                             "(NLO)", kp_array_wrap(state, &words, words.holder), (long long)first,
                             total);
    }
    done = done && kp_read_counter(state, total, sum);
    Py_XDECREF((PyObject *)total);
    return done;
}

PyObject *kp_checksum(KpState *state, const KpArray *array)
{
    int64_t bytes = kp_array_bytes(array), sum = 0;
    KpType word = bytes % 8 == 0 ? KP_U64 : bytes % 4 == 0 ? KP_U32 : KP_U8;
    const KpArray *packed = array;
    KpArray *copy = NULL;
    if (!kp_check_not_capturing(
            state, array->view.device,
            "check that a taped array has not been changed through its address"))
        return NULL;
    if ((!kp_view_is_contiguous(&array->view) ||
         (array->view.device && (uintptr_t)array->view.data % kp_element_bytes(word))) &&
        !(packed = copy =
              kp_array_clone(state, &array->view, (KpPlacement){.device = array->device})))
        return NULL;
    bool done = true;
    if (!packed->view.device && bytes <= CRC_BYTES)
        sum = (int64_t)crc32(0, (const Bytef *)packed->view.data, (uInt)bytes);
    else
        done = sum_hashes(state, packed, word, &sum);
    Py_XDECREF((PyObject *)copy);
    return done ? PyLong_FromLongLong(sum) : NULL;
}

static bool match_axis(const KpView *view, unsigned axis, const char *data, const char **copy)
{
    size_t bytes = kp_element_bytes(view->type);
    if (axis == kp_rank_of(view->type))
        return !memcmp(data, (*copy += bytes) - bytes, bytes);
    for (int64_t index = 0; index < view->shape[axis]; index++)
        if (!match_axis(view, axis + 1, data + index * view->strides[axis], copy))
            return false;
    return true;
}

bool kp_matches_copy(const KpArray *array, const KpArray *copy)
{
    const char *bytes = copy->view.data;
    if (array->view.device || kp_capture_on(kp_state_of((PyObject *)array), NULL))
        return false;
    if (kp_view_is_contiguous(&array->view))
        return !memcmp(array->view.data, bytes, (size_t)kp_array_bytes(array));
    return match_axis(&array->view, 0, array->view.data, &bytes);
}

int kp_is_all_zeros(KpState *state, const KpArray *array)
{
    KpArray *copy = kp_check_not_capturing(state, array->view.device,
                                           "check that no derivative passes an unrecorded write")
                        ? kp_array_download(state, &array->view)
                        : NULL;
    if (!copy)
        return -1;
    const char *bytes = copy->view.data;
    bool is_zero = !bytes[0] && !memcmp(bytes, bytes + 1, (size_t)kp_array_bytes(copy) - 1);
    Py_DECREF(copy);
    return is_zero;
}
