#include "emit/wrapper.h"

#include "base/text.h"
#include "ir/device_abi.h"
#include "ir/exact_sum.h"

#include <string.h>

typedef struct Writer {
    const KpWrapper *wrapper;
    KpText text;
    size_t offset;
    char *output;
} Writer;

static void add_field(Writer *w, size_t bytes, const char *name, const char *meaning)
{
    kp_text_printf(&w->text, "%8zu %6zu  %s: %s\n", w->offset, bytes, name, meaning);
    w->offset += bytes;
}

static const char *describe_use(const KpParameterUse *use)
{
    return use->atomic                 ? "updated atomically"
           : use->read && use->written ? "read and written"
           : use->read                 ? "read"
           : use->written              ? "written"
                                       : "its elements are not used";
}

static const char *type_name(Writer *w, KpType type)
{
    const char *element = kp_element_name(kp_element_of(type));
    return kp_rank_of(type) ? kp_format(w->text.arena, "array%ud[%s]", kp_rank_of(type), element)
                            : element;
}

static void add_layout(Writer *w)
{
    const KpWrapper *wrapper = w->wrapper;
    KpArena *arena = w->text.arena;
    kp_text_put(&w->text, "  offset  bytes\n");
    if (wrapper->is_for_cuda)
        add_field(w, sizeof(KpDeviceHeader), "(header)",
                  "where faults and prints go, and the count of threads");
    add_field(w, sizeof(KpGrid), "(grid)",
              kp_format(arena, "int64 dims[%d], of which tid() uses %u, and repeats", KP_MAX_RANK,
                        wrapper->plan->rank));
    for (unsigned k = 0; k < kp_own_count(wrapper->plan); k++) {
        KpType type = wrapper->types[k];
        const char *name = type_name(w, type);
        add_field(w, kp_argument_bytes(type), wrapper->names[k],
                  kp_rank_of(type)
                      ? kp_format(arena, "%s, %s", name, describe_use(&wrapper->plan->uses[k]))
                      : name);
    }
    for (unsigned k = 0; k < wrapper->plan->directory_count; k++)
        add_field(w, sizeof(uint64_t), "(directory)", "where an id finds its mesh, tree or grid");
    for (KpSumCursor at = {0}; kp_next_sum(wrapper->plan, &at);)
        add_field(w, sizeof(KpArrayArgument) + sizeof(uint64_t), "(accumulator)",
                  kp_format(arena, "for exact sums into %s, then its address",
                            wrapper->names[at.parameter]));
    kp_text_printf(&w->text,
                   "%8zu in all\nAn array is a pointer, int64 shape[%d], strides[%d] in bytes, and "
                   "a flag for plain updates.\n",
                   w->offset, KP_MAX_RANK, KP_MAX_RANK);
}

static void add_array_checks(Writer *w, const char *name, KpType type, const KpParameterUse *use)
{
    kp_text_printf(&w->text, "  %s is an %s on the launch's device", name, type_name(w, type));
    if (use->written)
        kp_text_put(&w->text, ", and is writable");
    if (use->atomic || (w->wrapper->is_for_cuda && (use->read || use->written)))
        kp_text_printf(&w->text, ", and is aligned to %u bytes",
                       kp_alignment_of(kp_element_of(type)));
    if (use->summed || use->sums_own)
        kp_text_put(&w->text, ", and overlaps nothing that could see its sums");
    kp_text_put(&w->text, "\n");
}

static void add_checks(Writer *w)
{
    static const char *const conditions[] = {
        [KP_VARIANT_DENSE] =
            "each array is contiguous along its last axis and under 2 GiB, and overlaps allow it",
        [KP_VARIANT_STRIDED] = "the arrays do not suit the dense variant",
        [KP_VARIANT_FLAT] = "rows are too short for its vectors, or `dim` has more axes than tid()",
        [KP_VARIANT_FOLDED] = "the arrays suit the dense variant, and the last axis is short"};
    static const char *const bounds[] = {
        [KP_BOUNDS_OFF] = "The kernel does not check indices.",
        [KP_BOUNDS_RAISE] = "The kernel checks indices, and raises.",
        [KP_BOUNDS_WARN] = "The kernel checks indices, and warns."};
    const KpWrapper *wrapper = w->wrapper;
    kp_text_put(&w->text,
                "A launch checks that:\n  `dim` has 1 to 4 extents, each from 0 to 2**31 - 1\n");
    for (unsigned k = 0; k < kp_own_count(wrapper->plan); k++) {
        KpType type = wrapper->types[k];
        if (kp_rank_of(type))
            add_array_checks(w, wrapper->names[k], type, &wrapper->plan->uses[k]);
        else
            kp_text_printf(&w->text, "  %s converts to %s\n", wrapper->names[k],
                           type_name(w, type));
    }
    if (wrapper->skips_checks)
        kp_text_put(&w->text, "With `skip_arg_checks`, another dtype of the same size may pass.\n");
    kp_text_printf(&w->text, "It takes this variant if:\n  %s\n%s\n", conditions[wrapper->variant],
                   bounds[wrapper->options->bounds]);
}

static void describe(void *context)
{
    Writer *w = context;
    const KpWrapper *wrapper = w->wrapper;
    kp_text_printf(&w->text, "%s\n%s\n", wrapper->title,
                   wrapper->is_for_cuda ? "__global__ void " KP_ENTRY_SYMBOL "(Arguments arguments)"
                                        : "void " KP_ENTRY_SYMBOL
                                          "(Arguments *arguments, int64 first_thread, "
                                          "int64 end_thread, Worker *worker)");
    add_layout(w);
    if (wrapper->is_for_cuda && kp_passes_by_pointer(w->offset - sizeof(KpDeviceHeader)))
        kp_text_put(&w->text, "That is too much to pass by value, so the entry takes a pointer.\n");
    add_checks(w);
    if (!(w->output = strdup(w->text.chars)))
        kp_fail(w->text.arena, KP_ERROR_MEMORY, NULL, "out of memory while compiling");
}

char *kp_describe_wrapper(const KpWrapper *wrapper, KpError *error)
{
    KpArena arena = {0};
    Writer w = {wrapper, .text.arena = &arena};
    kp_arena_run(&arena, error, describe, &w);
    kp_arena_free(&arena);
    return w.output;
}
