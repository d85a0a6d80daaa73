#include "runtime/cuda/image.h"

#include "base/heap_text.h"
#include "runtime/cache.h"
#include "runtime/clock.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/cuda/toolkit.h"
#include "runtime/generate.h"
#include "runtime/nvptx.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_OWN_FLAGS = 12 };

/* All that the compiler is given besides the text. */
typedef struct Recipe {
    const KpCudaSource *source;
    char *key; /* NULL without memory */
    /* For NVRTC. */
    const char **flags;
    int flag_count;
    char architecture_flag[48], register_flag[32];
    /* For LLVM. */
    unsigned architecture;
    char libdevice[PATH_MAX]; /* or empty */
} Recipe;

static bool check_target(const KpNvrtc *nvrtc, KpCudaTarget target, KpError *error)
{
    int major = nvrtc->version / 1000, minor = nvrtc->version % 1000 / 10;
    int lowest = nvrtc->architectures[0];
    if (target.architecture < (unsigned)lowest)
        return kp_error_set(error, KP_ERROR_VALUE, NULL,
                            "NVRTC %d.%d cannot compile for sm_%u, as it starts at sm_%d; raise "
                            "`ptx_target_arch` if that is the limit, or else use NVRTC 12 (`pip "
                            "install nvidia-cuda-nvrtc-cu12` in place of this one) or `llvm_cuda`",
                            major, minor, target.architecture, lowest);
    if (!kp_nvrtc_knows(nvrtc, target.architecture))
        return kp_error_set(error, KP_ERROR_VALUE, NULL,
                            "NVRTC %d.%d does not know sm_%u; it knows some from sm_%d to sm_%d",
                            major, minor, target.architecture, lowest,
                            nvrtc->architectures[nvrtc->architecture_count - 1]);
    return kp_cuda_check_suffix(target.suffix, target.architecture, error);
}

static void add(Recipe *recipe, const char *flag)
{
    recipe->flags[recipe->flag_count++] = flag;
}

/* NVRTC has no -O. From 12.9 it can leave out optimisations by degrees; before, only ptxas can. */
static void add_optimization(Recipe *recipe, int version)
{
    static const char *const for_nvrtc[] = {"--Ofast-compile=max", "--Ofast-compile=mid",
                                            "--Ofast-compile=min"};
    static const char *const for_ptxas[] = {"--ptxas-options=-O0", "--ptxas-options=-O1",
                                            "--ptxas-options=-O2"};
    const KpCudaSource *source = recipe->source;
    int level = source->options->optimization_level;
    if (source->options->debug) {
        add(recipe, "--device-debug");
        return;
    }
    if (level >= 0 && level < 3)
        add(recipe, version >= 12090 ? for_nvrtc[level] : for_ptxas[level]);
    if (source->options->line_tables)
        add(recipe, "--generate-line-info");
}

static void list_flags(Recipe *recipe, int version)
{
    const KpCudaSource *source = recipe->source;
    KpCudaTarget target = source->target;
    snprintf(recipe->architecture_flag, sizeof recipe->architecture_flag,
             "--gpu-architecture=%s_%u%.1s", target.format == KP_CUDA_CUBIN ? "sm" : "compute",
             target.architecture, &target.suffix);
    add(recipe, recipe->architecture_flag);
    if (source->options->fast_math)
        add(recipe, "--use_fast_math");
    add(recipe, "--fmad=false"); /* we fuse for ourselves; this also overrides --use_fast_math */
    if (version >= 12040)
        add(recipe, "--minimal");
    if (version >= 12090)
        add(recipe, "--no-cache"); /* its own cache would call cuInit, and we have ours */
    if (source->device->max_registers) {
        snprintf(recipe->register_flag, sizeof recipe->register_flag, "--maxrregcount=%u",
                 source->device->max_registers);
        add(recipe, recipe->register_flag);
        if (version < 12040) /* which lacks the attribute, so the flag alone sets the limit */
            add(recipe, "--define-macro=__maxnreg__(count)=");
    }
    add_optimization(recipe, version);
    for (unsigned i = 0; i < source->flag_count; i++)
        add(recipe, source->flags[i]);
}

static char *nvrtc_key(const Recipe *recipe, int version)
{
    KpHeapText key = {0};
    kp_heap_printf(&key, "NVRTC %d with %d flags\n", version, recipe->flag_count);
    for (int i = 0; i < recipe->flag_count; i++)
        kp_heap_printf(&key, "%s\n", recipe->flags[i]);
    kp_heap_printf(&key, "%s", recipe->source->text);
    return kp_heap_text_take(&key);
}

static bool plan_nvrtc(Recipe *recipe, KpError *error)
{
    const KpNvrtc *nvrtc = kp_nvrtc(error);
    if (!nvrtc || !check_target(nvrtc, recipe->source->target, error))
        return false;
    recipe->flags = calloc(MAX_OWN_FLAGS + recipe->source->flag_count, sizeof *recipe->flags);
    if (!recipe->flags)
        return kp_error_set(error, KP_ERROR_MEMORY, NULL, "out of memory");
    list_flags(recipe, nvrtc->version);
    recipe->key = nvrtc_key(recipe, nvrtc->version);
    return true;
}

static bool plan_llvm(Recipe *recipe, KpError *error)
{
    const KpCudaSource *source = recipe->source;
    if (source->target.format == KP_CUDA_CUBIN)
        return kp_error_set(error, KP_ERROR_VALUE, NULL,
                            "`llvm_cuda` makes only PTX; turn it off to make a CUBIN");
    if (kp_nvptx_needs_libdevice(source->text) && !kp_cuda_find_libdevice(recipe->libdevice, error))
        return false;
    recipe->architecture = kp_nvptx_architecture(source->target.architecture);

    char settings[64];
    snprintf(settings, sizeof settings, "sm_%u debug %d fast_math %d level %d",
             recipe->architecture, source->options->debug, source->options->fast_math,
             source->options->optimization_level);
    KpCpu machine = {
        .triple = "nvptx64", .name = settings, .tuning = "", .features = recipe->libdevice};
    recipe->key = kp_generation_key(&(KpSource){source->text, &machine, source->options});
    return true;
}

static bool compile(const Recipe *recipe, KpBytes *image, KpError *error)
{
    const KpCudaSource *source = recipe->source;
    if (source->device->uses_llvm)
        return kp_nvptx_generate(source->text, source->options, recipe->architecture,
                                 *recipe->libdevice ? recipe->libdevice : NULL, image, error);
    return kp_nvrtc_compile(source->text, recipe->flags, recipe->flag_count,
                            source->target.format == KP_CUDA_CUBIN, image, error);
}

/* An entry holds the image's NUL too. */
static bool fetch_or_compile(const Recipe *recipe, const char *directory, KpBytes *image,
                             KpCodeReport *report, KpError *error)
{
    int64_t mark = kp_nanoseconds();
    if (directory) {
        report->cache_hit = kp_cache_read(directory, recipe->key, image);
        report->cache_seconds = kp_end_phase(&report->timeline, "read cache", &mark);
    }
    if (report->cache_hit) {
        image->size--;
        return true;
    }
    bool compiled = compile(recipe, image, error);
    const char *compiler = recipe->source->device->uses_llvm ? "LLVM" : "NVRTC";
    report->generate_seconds = kp_end_phase(&report->timeline, compiler, &mark);
    if (compiled && directory) {
        kp_cache_write(directory, recipe->key, (KpBytes){image->data, image->size + 1});
        report->cache_seconds += kp_end_phase(&report->timeline, "write cache", &mark);
    }
    return compiled;
}

bool kp_cuda_build_image(const KpCudaSource *source, const char *cache_directory, KpBytes *image,
                         KpCodeReport *report, KpError *error)
{
    *report = (KpCodeReport){0};
    Recipe recipe = {.source = source};
    bool built =
        (source->device->uses_llvm ? plan_llvm(&recipe, error) : plan_nvrtc(&recipe, error)) &&
        fetch_or_compile(&recipe, recipe.key ? cache_directory : NULL, image, report, error);
    if (!built)
        *image = (KpBytes){0};
    free(recipe.flags);
    free(recipe.key);
    return built;
}
