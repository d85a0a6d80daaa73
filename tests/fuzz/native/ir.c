/* Text is refused, or else verifies; and what is then printed reads back as itself. */
#include "fuzzer.h"

#include "ir/ir.h"

#include <string.h>

typedef struct Trip {
    KpArena arena;
    const char *text;
} Trip;

static void read_and_print(void *context)
{
    Trip *trip = context;
    KpFunctions functions = kp_parse_functions(&trip->arena, trip->text);
    kp_verify_functions(&trip->arena, &functions, "parse");
    KpText text = {.arena = &trip->arena};
    kp_print_functions(&text, &functions, NULL);
    trip->text = text.chars;
}

void fuzz_ir(char *input, size_t size)
{
    (void)size;
    Trip trip = {.text = input};
    KpError error = {0};
    if (kp_arena_run(&trip.arena, &error, read_and_print, &trip)) {
        const char *first = trip.text;
        CHECK(kp_arena_run(&trip.arena, &error, read_and_print, &trip));
        CHECK(strcmp(first, trip.text) == 0);
    }
    kp_error_clear(&error);
    kp_arena_free(&trip.arena);
}
