#include "runtime/cpu.h"

#include "base/text.h"
#include "runtime/architecture.h"
#include "runtime/fork.h"
#include "runtime/headroom.h"
#include "runtime/symbols.h"

#include <llvm-c/TargetMachine.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

typedef struct Known {
    const char *flags;
    KpCpu cpu;
    KpArena arena; /* holds this record and its strings */
    struct Known *next;
} Known;

/* `host` is filled on first use. Nothing here is ever freed. */
static struct {
    pthread_mutex_t lock;
    Known *known;
    struct {
        const char *triple, *name, *features;
    } host;
} cpus = {.lock = PTHREAD_MUTEX_INITIALIZER};

typedef struct Choice {
    KpArena *arena;
    const char *flags;
    const KpModel *model; /* NULL for this machine */
    KpFeatureSet added, removed;
} Choice;

static KpFeatureSet bit(unsigned feature)
{
    return (KpFeatureSet)1 << feature;
}

static KpFeatureSet with_needs(KpFeatureSet set)
{
    for (unsigned feature = 8 * sizeof set; feature-- > 0;)
        if (set & bit(feature))
            set |= kp_features[feature].needs;
    return set;
}

static KpFeatureSet with_dependents(KpFeatureSet set)
{
    for (unsigned feature = 0; kp_features[feature].name; feature++)
        if (set & kp_features[feature].needs)
            set |= bit(feature);
    return set;
}

static KpFeatureSet host_features(KpArena *arena)
{
    const char *listed = kp_format(arena, "%s,", cpus.host.features);
    KpFeatureSet set = 0;
    for (unsigned feature = 0; kp_features[feature].name; feature++)
        if (strstr(listed, kp_format(arena, "+%s,", kp_features[feature].name)))
            set |= bit(feature);
    return set;
}

static _Noreturn void reject(const Choice *choice, const char *what, const KpSuggestion *name,
                             const char *advice)
{
    if (name->best)
        advice = kp_format(choice->arena, "did you mean `%s`?", name->best);
    kp_fail(choice->arena, KP_ERROR_VALUE, NULL, "cpu_compiler_flags has the unknown %s `%s`; %s",
            what, name->typed, advice);
}

static const KpModel *find_model(const Choice *choice, const char *name)
{
    if (strcmp(name, "native") == 0)
        return NULL;
    if (strcmp(name, "generic") == 0)
        return kp_models;
    KpSuggestion suggestion = {.typed = name};
    KpText advice = {.arena = choice->arena};
    kp_text_put(&advice, "choose from native");
    kp_suggest(&suggestion, "native");
    for (const KpModel *model = kp_models; model->name; model++) {
        if (strcmp(name, model->name) == 0)
            return model;
        kp_suggest(&suggestion, model->name);
        kp_text_printf(&advice, ", %s", model->name);
    }
    reject(choice, "CPU", &suggestion, advice.chars);
}

static bool is_baseline(const char *name)
{
    for (const char *const *feature = kp_baseline_features; *feature; feature++)
        if (strcmp(name, *feature) == 0)
            return true;
    return false;
}

static KpFeatureSet find_feature(const Choice *choice, const char *name)
{
    if (is_baseline(name))
        return 0;
    KpSuggestion suggestion = {.typed = name};
    KpText advice = {.arena = choice->arena};
    for (unsigned feature = 0; kp_features[feature].name; feature++) {
        if (strcmp(name, kp_features[feature].name) == 0)
            return bit(feature);
        kp_suggest(&suggestion, kp_features[feature].name);
        kp_text_printf(&advice, "%s %s", feature ? "," : "choose from", kp_features[feature].name);
    }
    reject(choice, "feature", &suggestion, advice.chars);
}

static const char *after(const char *prefix, const char *flag)
{
    return strncmp(flag, prefix, strlen(prefix)) == 0 ? flag + strlen(prefix) : NULL;
}

/* As with a C compiler, the last flag wins, and features apply wherever -march stands. */
static void apply_flag(Choice *choice, const char *flag)
{
    const char *name;
    if ((name = after("-march=", flag)) || (name = after("-mcpu=", flag))) {
        choice->model = find_model(choice, name);
    } else if ((name = after("-mno-", flag))) {
        if (is_baseline(name))
            kp_fail(choice->arena, KP_ERROR_VALUE, NULL,
                    "cpu_compiler_flags cannot turn off `%s`, which every kernel needs", name);
        choice->removed |= with_dependents(find_feature(choice, name));
    } else if ((name = after("-m", flag)) && !strchr(name, '=')) {
        KpFeatureSet features = with_needs(find_feature(choice, name));
        choice->added |= features;
        choice->removed &= ~features;
    } else {
        reject(choice, "flag", &(KpSuggestion){.typed = flag},
               "it takes -march=NAME, -mcpu=NAME, -mFEATURE and -mno-FEATURE");
    }
}

static KpCpu describe(const Choice *choice)
{
    const KpModel *model = choice->model;
    KpFeatureSet available = host_features(choice->arena);
    KpFeatureSet base = model ? with_needs(model->features) : available;
    KpFeatureSet features = (base | choice->added) & ~choice->removed;
    KpCpu cpu = {.target = kp_target_with(features),
                 .triple = cpus.host.triple,
                 .name = kp_models->name,
                 .is_native = !model,
                 .tuning = model && model->tuning ? model->tuning : kp_default_tuning(features)};
    cpu.target.find_vector_math = kp_find_vector_math;
    /* LLVM calls a CPU that is newer than itself "generic". */
    if (!model && strcmp(cpus.host.name, "generic") != 0)
        cpu.name = cpu.tuning = cpus.host.name;

    KpText text = {.arena = choice->arena}, named = {.arena = choice->arena};
    kp_text_put(&text, model ? "" : cpus.host.features);
    for (unsigned feature = 0; kp_features[feature].name; feature++) {
        bool wanted = features & bit(feature), had = !model && (available & bit(feature));
        if (wanted)
            kp_text_printf(&named, " %s", kp_features[feature].name);
        if (wanted != had)
            kp_text_printf(&text, ",%c%s", wanted ? '+' : '-', kp_features[feature].name);
        if (wanted && !(available & bit(feature)) && !cpu.missing_feature)
            cpu.missing_feature = kp_features[feature].name;
    }
    kp_text_put(&text, kp_tuning_features(features));
    cpu.features = text.chars + (text.chars[0] == ',');
    cpu.named_features = named.chars ? named.chars + 1 : "";
    return cpu;
}

static void add_cpu(void *context)
{
    Choice *choice = context;
    const char *flags = choice->flags;
    char *rest = kp_copy_text(choice->arena, flags, strlen(flags));
    for (const char *flag; (flag = strsep(&rest, " \t\n"));)
        if (*flag)
            apply_flag(choice, flag);
    Known known = {.flags = kp_copy_text(choice->arena, flags, strlen(flags)),
                   .cpu = describe(choice),
                   .next = cpus.known};
    cpus.known = kp_copy(choice->arena, &known, sizeof known);
}

static bool ask_of_host(KpError *error)
{
    if (cpus.host.triple && cpus.host.name && cpus.host.features)
        return true;
    if (!kp_claim_headroom(kp_headroom_to_link(0), error))
        return false;
    bool is_known = (cpus.host.triple || (cpus.host.triple = LLVMGetDefaultTargetTriple())) &&
                    (cpus.host.name || (cpus.host.name = LLVMGetHostCPUName())) &&
                    (cpus.host.features = LLVMGetHostCPUFeatures());
    kp_end_claim(kp_headroom_to_link(0));
    return is_known || kp_error_set(error, KP_ERROR_MEMORY, NULL, "out of memory");
}

static const KpCpu *find_or_add(const char *flags, KpError *error)
{
    for (const Known *known = cpus.known; known; known = known->next)
        if (strcmp(known->flags, flags) == 0)
            return &known->cpu;
    if (!ask_of_host(error))
        return NULL;
    KpArena arena = {0};
    Choice choice = {.arena = &arena, .flags = flags, .model = kp_models};
    if (!kp_arena_run(&arena, error, add_cpu, &choice)) {
        kp_arena_free(&arena);
        return NULL;
    }
    cpus.known->arena = arena;
    return &cpus.known->cpu;
}

const KpCpu *kp_cpu_for(const char *flags, KpError *error)
{
    kp_delay_fork();
    pthread_mutex_lock(&cpus.lock);
    const KpCpu *cpu = find_or_add(flags ? flags : "-march=native", error);
    pthread_mutex_unlock(&cpus.lock);
    kp_allow_fork();
    return cpu;
}

const KpCpu *kp_cpu_with(const char *named_features, KpError *error)
{
    char flags[1024] = "";
    size_t length = 0;
    for (const char *at = named_features; *(at += strspn(at, " ")) && length < sizeof flags;) {
        size_t size = strcspn(at, " ");
        length += (size_t)snprintf(flags + length, sizeof flags - length, "-m%.*s ", (int)size, at);
        at += size;
    }
    if (length < sizeof flags)
        return kp_cpu_for(flags, error);
    kp_error_set(error, KP_ERROR_VALUE, NULL, "the list of CPU features is too long");
    return NULL;
}
