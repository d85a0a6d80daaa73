/* An LD_AUDIT library that makes the loader miss each library whose file name starts with a word
 * of STANDIN_HIDE, wherever the machine has it. */
#include <link.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)

unsigned la_version(unsigned version)
{
    return version;
}

char *la_objsearch(const char *name, uintptr_t *cookie, unsigned flag)
{
    (void)cookie;
    const char *slash = strrchr(name, '/'), *file = slash ? slash + 1 : name;
    for (const char *word = getenv("STANDIN_HIDE"); word && *word;) {
        size_t length = strcspn(word, " ");
        /* A bare name goes on to the search, so that dlerror() quotes it. */
        if (!strncmp(file, word, length) && (slash || flag != LA_SER_ORIG))
            return "/hidden/by/the/tests";
        word += length + (word[length] == ' ');
    }
    return (char *)name;
}
