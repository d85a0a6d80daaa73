#include "runtime/generate.h"

#include "base/stack.h"
#include "runtime/clock.h"
#include "runtime/headroom.h"

#include <dlfcn.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Config/llvm-config.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Our own passes have done what matters, and LLVM's default lists would double the time to compile.
 * In LLVM 14 they also hold passes that crash on opaque pointers, so each level names its own. */
#define SHORT_PIPELINE "sroa,early-cse,simplifycfg"
#if LLVM_VERSION_MAJOR >= 18
#define COMBINE ",instcombine<no-verify-fixpoint>"
#else
#define COMBINE ",instcombine"
#endif
#define HOIST ",loop-mssa(licm),gvn" COMBINE

KpLevel kp_level_of(const KpOptions *options)
{
    static const KpLevel levels[] = {
        /* LLVM 14's x86 back end takes the wrong arm of a vector select on `x < 0`, if it is the
         * first to see that x is positive. The other lists have this pass within early-cse. */
        {"function(instsimplify)", LLVMCodeGenLevelNone},
        {"function(" SHORT_PIPELINE COMBINE ")", LLVMCodeGenLevelLess},
        {"function(" SHORT_PIPELINE COMBINE HOIST ")", LLVMCodeGenLevelDefault},
        {"function(" SHORT_PIPELINE COMBINE HOIST ",loop-unroll<O3>,simplifycfg)",
         LLVMCodeGenLevelAggressive},
    };
    int level = options->debug ? 0 : options->optimization_level;
    return level < 0 ? (KpLevel){"function(" SHORT_PIPELINE ")", LLVMCodeGenLevelDefault}
                     : levels[level];
}

/* Tells builds of this library apart, as the same text may mean other code to another. */
static struct stat own_file(void)
{
    static const char anchor = 0;
    Dl_info library;
    struct stat file = {0};
    if (dladdr(&anchor, &library))
        stat(library.dli_fname, &file);
    return file;
}

char *kp_generation_key(const KpSource *source)
{
    const KpCpu *cpu = source->cpu;
    struct stat build = own_file();
    char *key;
    int length = asprintf(&key, "kernpkg %s build %lld %lld\nLLVM %s\n%s %s %s %s\n%s\n%s",
                          KP_VERSION, (long long)build.st_size, (long long)build.st_mtime,
                          LLVM_VERSION_STRING, cpu->triple, cpu->name, cpu->tuning, cpu->features,
                          kp_level_of(source->options).pipeline, source->text);
    return length < 0 ? NULL : key;
}

static bool fail(const char *action, const char *reason, KpError *error)
{
    return kp_error_set(error, KP_ERROR_INTERNAL, NULL, "LLVM could not %s: %s", action, reason);
}

/* Consumes *message, which LLVM may have set even on success. */
static bool check(LLVMBool failed, char **message, const char *action, KpError *error)
{
    if (failed)
        fail(action, *message, error);
    LLVMDisposeMessage(*message);
    *message = NULL;
    return !failed;
}

bool kp_llvm_succeeded(LLVMErrorRef status, const char *action, KpError *error)
{
    if (!status)
        return true;
    char *message = LLVMGetErrorMessage(status);
    fail(action, message, error);
    LLVMDisposeErrorMessage(message);
    return false;
}

LLVMContextRef kp_typed_pointer_context;

static void initialize(void)
{
#if LLVM_VERSION_MAJOR == 14
    /* A context's first pointer type settles which kind it has. */
    kp_typed_pointer_context = LLVMContextCreate();
    LLVMPointerType(LLVMInt8TypeInContext(kp_typed_pointer_context), 0);
    LLVMParseCommandLineOptions(2, (const char *[]){"kernpkg", "-opaque-pointers"}, NULL);
#endif
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
}

LLVMTargetRef kp_llvm_target(const char *triple, KpError *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize);
    LLVMTargetRef target;
    char *message = NULL;
    return check(LLVMGetTargetFromTriple(triple, &target, &message), &message, "find its target",
                 error)
               ? target
               : NULL;
}

LLVMTargetMachineRef kp_create_machine(const KpCpu *cpu, LLVMCodeGenOptLevel level, KpError *error)
{
    LLVMTargetRef target = kp_llvm_target(cpu->triple, error);
    if (!target)
        return NULL;
    /* The older of LLVM's two linkers maps each section apart, so a large array can come between
     * code and its constants. There, addresses must take 64 bits. */
    bool contiguous = LLVM_VERSION_MAJOR >= 19;
    return LLVMCreateTargetMachine(target, cpu->triple, cpu->name, cpu->features, level,
                                   contiguous ? LLVMRelocPIC : LLVMRelocStatic,
                                   contiguous ? LLVMCodeModelSmall : LLVMCodeModelLarge);
}

/* Without a handler, LLVM prints warnings and exits on an error. */
static void on_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *first_error)
{
    char **message = first_error;
    if (LLVMGetDiagInfoSeverity(diagnostic) == LLVMDSError && !*message)
        *message = LLVMGetDiagInfoDescription(diagnostic);
}

static bool parse(LLVMContextRef context, const char *text, LLVMModuleRef *module, KpError *error)
{
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRange(text, strlen(text), KP_MODULE_NAME, true);
    char *message = NULL;
    return check(LLVMParseIRInContext(context, buffer, module, &message), &message,
                 "parse the generated code", error) &&
           check(LLVMVerifyModule(*module, LLVMReturnStatusAction, &message), &message,
                 "verify the generated code", error);
}

static void set_target(LLVMModuleRef module, LLVMTargetMachineRef machine)
{
    LLVMSetSourceFileName(module, KP_MODULE_NAME, strlen(KP_MODULE_NAME));
    char *triple = LLVMGetTargetMachineTriple(machine);
    LLVMSetTarget(module, triple);
    LLVMDisposeMessage(triple);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
    LLVMSetModuleDataLayout(module, layout);
    LLVMDisposeTargetData(layout);
}

static bool tune_for_cpu(LLVMModuleRef module, const void *context, KpError *error)
{
    const KpCpu *cpu = context;
    (void)error;
    /* Tuned for most CPUs with AVX-512, LLVM would split our vectors in two. */
    char bits[16];
    snprintf(bits, sizeof bits, "%u", 8 * cpu->target.vector_bytes);
    for (LLVMValueRef function = LLVMGetFirstFunction(module); function;
         function = LLVMGetNextFunction(function)) {
        if (LLVMIsDeclaration(function))
            continue;
        LLVMAddTargetDependentFunctionAttr(function, "tune-cpu", cpu->tuning);
        LLVMAddTargetDependentFunctionAttr(function, "min-legal-vector-width", bits);
        LLVMAddTargetDependentFunctionAttr(function, "prefer-vector-width", bits);
    }
    return true;
}

static bool optimize(LLVMModuleRef module, const char *pipeline, LLVMTargetMachineRef machine,
                     KpError *error)
{
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef status = LLVMRunPasses(module, pipeline, machine, options);
    LLVMDisposePassBuilderOptions(options);
    return kp_llvm_succeeded(status, "optimise the kernel", error);
}

static bool write_module(const KpLlvmJob *job, LLVMModuleRef module, LLVMMemoryBufferRef *buffer,
                         KpError *error)
{
    if (job->type == KP_LLVM_IR) {
        char *text = LLVMPrintModuleToString(module);
        *buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), KP_MODULE_NAME);
        LLVMDisposeMessage(text);
        return true;
    }
    LLVMCodeGenFileType type = job->type == KP_LLVM_OBJECT ? LLVMObjectFile : LLVMAssemblyFile;
    char *message = NULL;
    return check(LLVMTargetMachineEmitToMemoryBuffer(job->machine, module, type, &message, buffer),
                 &message, "generate machine code", error);
}

static bool copy_out(LLVMMemoryBufferRef buffer, KpBytes *output, KpError *error)
{
    size_t size = LLVMGetBufferSize(buffer);
    *output = (KpBytes){calloc(size + 1, 1), size};
    if (!output->data)
        return kp_error_set(error, KP_ERROR_MEMORY, NULL, "out of memory");
    memcpy(output->data, LLVMGetBufferStart(buffer), size);
    return true;
}

typedef struct Run {
    const KpLlvmJob *job;
    KpBytes *output;
    KpCodeReport *report;
    KpError *error;
} Run;

static bool run_llvm(void *arguments)
{
    const Run *run = arguments;
    const KpLlvmJob *job = run->job;
    KpCodeReport *report = run->report;
    KpError *error = run->error;
    int64_t mark = kp_nanoseconds();
    LLVMTargetMachineRef machine = job->machine;
    /* A context and a machine serve one thread, so each compile has its own. */
    LLVMContextRef context = LLVMContextCreate();
    LLVMModuleRef module = NULL;
    LLVMMemoryBufferRef buffer = NULL;
    char *diagnostic = NULL;
    bool succeeded = false;
    LLVMContextSetDiagnosticHandler(context, on_diagnostic, &diagnostic);

    if (!parse(context, job->text, &module, error))
        goto done;
    set_target(module, machine);
    if (!job->prepare(module, job->context, error))
        goto done;
    report->parse_seconds = kp_end_phase(&report->timeline, "LLVM parse", &mark);

    if (!optimize(module, job->pipeline, machine, error))
        goto done;
    report->optimize_seconds = kp_end_phase(&report->timeline, "LLVM optimize", &mark);

    succeeded = write_module(job, module, &buffer, error) &&
                check(diagnostic != NULL, &diagnostic, "generate machine code", error) &&
                copy_out(buffer, run->output, error);
    report->generate_seconds = kp_end_phase(&report->timeline, "LLVM generate", &mark);
done:
    LLVMDisposeMessage(diagnostic);
    LLVMDisposeMemoryBuffer(buffer);
    LLVMContextDispose(context); /* and the module with it */
    return succeeded;
}

bool kp_run_llvm(const KpLlvmJob *job, KpBytes *output, KpCodeReport *report, KpError *error)
{
    bool succeeded = kp_with_deep_stack(run_llvm, &(Run){job, output, report, error}, error);
    LLVMDisposeTargetMachine(job->machine);
    return succeeded;
}

bool kp_generate(const KpSource *source, KpLlvmOutput type, KpBytes *output, KpCodeReport *report,
                 KpError *error)
{
    KpLevel level = kp_level_of(source->options);
#if LLVM_VERSION_MAJOR == 14 && defined(__aarch64__)
    /* Its optimising instruction selector crashes on an atomic that has to be a loop. */
    if (!strstr(source->cpu->features, "+lse") &&
        (strstr(source->text, "atomicrmw") || strstr(source->text, "cmpxchg")))
        level.code_generation = LLVMCodeGenLevelNone;
#endif
    size_t headroom = kp_headroom_to_compile(strlen(source->text));
    if (!kp_claim_headroom(headroom, error))
        return false;
    KpLlvmJob job = {.text = source->text,
                     .machine = kp_create_machine(source->cpu, level.code_generation, error),
                     .pipeline = level.pipeline,
                     .type = type,
                     .prepare = tune_for_cpu,
                     .context = source->cpu};
    bool succeeded = job.machine && kp_run_llvm(&job, output, report, error);
    kp_end_claim(headroom);
    return succeeded;
}
