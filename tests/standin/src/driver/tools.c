/* Runs ptxas, the translator of PTX and the host's compiler. */
#include "module.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* NVIDIA's and the host's tools are not under test, and a preloaded sanitizer would slow them. */
static char **environment_of_tools(void)
{
    size_t count = 0, kept = 0;
    while (environ[count])
        count++;
    char **variables = calloc(count + 1, sizeof *variables);
    for (size_t i = 0; variables && i < count; i++)
        if (strncmp(environ[i], "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0)
            variables[kept++] = environ[i];
    return variables;
}

/* Runs a command that writes to scratch_path(), and renames that to `output`. */
static bool make(Path output, const char *const *command, char **log)
{
    if (access(output.text, R_OK) == 0)
        return true;
    Path log_path = store_path(gettid(), "log");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 2, log_path.text, O_WRONLY | O_CREAT | O_TRUNC,
                                     0600);
    /* In a group of its own, so that a test's Ctrl-C does not reach it. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    pid_t child;
    int status = -1;
    char **variables = environment_of_tools();
    if (posix_spawnp(&child, command[0], &actions, &attributes, (char **)command, variables) == 0)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    free(variables);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (status == 0)
        return rename(scratch_path().text, output.text) == 0;
    *log = read_file(log_path) ?: strdup("the tool did not start");
    return false;
}

char *assemble(const char *ptx, uint64_t hash, char **log)
{
    Path input = store_path(hash, "ptx"), output = store_path(hash, "cubin");
    Path scratch = scratch_path();
    char *text = strdup(ptx), suffix[2] = "", target[32];
    /* NVRTC's PTX may claim a false version, to go with the wrapper's. */
    if (access(store_path(hash, "cu").text, R_OK) == 0)
        memcpy(strstr(text, ".version ") + strlen(".version "), "9.0", 3);
    write_file(input, text, strlen(text));
    free(text);
    int architecture = 0;
    sscanf(strstr(ptx, ".target "), ".target sm_%d%1[af]", &architecture, suffix);
    snprintf(target, sizeof target, "-arch=sm_%d%s", architecture < 75 ? 75 : architecture, suffix);
    const char *command[] = {getenv("STANDIN_PTXAS"), target, input.text, "-o", scratch.text, NULL};
    return make(output, command, log) ? read_file(output) : NULL;
}

/* The CUDA C that the wrapper of NVRTC left, or else a translation of the PTX. */
static char *find_source(uint64_t hash, char **log)
{
    Path ptx = store_path(hash, "ptx"), translated = store_path(hash, "cc");
    Path scratch = scratch_path(), translator;
    char *source = read_file(store_path(hash, "cu"));
    if (source && !(getenv("STANDIN_PREFER_PTX") && access(ptx.text, R_OK) == 0))
        return source;
    free(source);
    snprintf(translator.text, sizeof translator.text, "%s/../ptx", getenv("STANDIN_SOURCES"));
    const char *command[] = {
        getenv("STANDIN_PYTHON"), "-ESB", translator.text, ptx.text, scratch.text, NULL};
    return make(translated, command, log) ? read_file(translated) : NULL;
}

/* Named by the source's hash, since its images for all architectures run alike here. */
static bool compile(const char *source, const char *entry, Path *library, char **log)
{
    uint64_t hash = hash_bytes(source, strlen(source));
    Path input = store_path(hash, "inc"), scratch = scratch_path();
    char suffix[256], name[256], text[1100], folder[1024], wrapper[1100];
    snprintf(suffix, sizeof suffix, "%s.so", entry);
    snprintf(name, sizeof name, "-DSTANDIN_ENTRY=%s", entry);
    snprintf(text, sizeof text, "-DSTANDIN_SOURCE=\"%s\"", input.text);
    snprintf(folder, sizeof folder, "%s/kernel", getenv("STANDIN_SOURCES"));
    snprintf(wrapper, sizeof wrapper, "%s/kernel.cc", folder);
    write_file(input, source, strlen(source));
    /* The sanitizers only plant calls, which kernel/checks.h answers; their libraries stay out. */
    /* clang-format off */
    const char *command[] = {
        "g++", "-std=c++17", "-Og", "-w", "-pipe", "-shared", "-fPIC", "-nostdlib",
        "-fvisibility=hidden", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-builtin",
        "-fsigned-char", "-fno-exceptions", "-fno-asynchronous-unwind-tables",
        "-fsanitize=thread,signed-integer-overflow,shift,integer-divide-by-zero",
        "--param=tsan-instrument-func-entry-exit=0",
        "-I", folder, name, text, wrapper, "-o", scratch.text, NULL};
    /* clang-format on */
    return make(*library = store_path(hash, suffix), command, log);
}

const HostKernel *build_for_host(uint64_t hash, const char *entry)
{
    Path path;
    char *log = NULL, *source = find_source(hash, &log);
    bool is_built = source && compile(source, entry, &path, &log);
    free(source);
    if (!is_built) {
        refuse(0, "the host cannot build %s", store_path(hash, "*").text);
        fputs(log, stderr);
        free(log);
        return NULL;
    }
    /* Linking takes longer than compiling, so these are found at run time. */
    dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
    dlopen("libgcc_s.so.1", RTLD_NOW | RTLD_GLOBAL);
    void *library = dlopen(path.text, RTLD_NOW);
    if (!library)
        refuse(0, "%s", dlerror());
    return library ? dlsym(library, "standin_kernel") : NULL;
}
