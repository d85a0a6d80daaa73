#include "runtime/nvptx.h"

#include "runtime/fork.h"
#include "runtime/generate.h"
#include "runtime/headroom.h"

#include <limits.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/BitWriter.h>
#include <llvm-c/Core.h>
#include <llvm-c/Linker.h>
#include <llvm/Config/llvm-config.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define TRIPLE "nvptx64-nvidia-cuda"

/* Reading libdevice takes the memory of this much text. */
enum { LIBDEVICE_AS_TEXT = 128 << 10 };

/* With the oldest PTX version that has both the architecture and `shfl.sync`, so that old drivers
 * load it; and the first LLVM that knows the two. */
static const struct {
    unsigned architecture, ptx, llvm;
} known[] = {
    {50, 60, 14}, {52, 60, 14}, {53, 60, 14}, {60, 60, 14}, {61, 60, 14},
    {62, 60, 14}, {70, 60, 14}, {72, 61, 14}, {75, 63, 14}, {80, 70, 14},
    {86, 71, 14}, {89, 78, 16}, {90, 78, 16},
};

static size_t row_for(unsigned architecture)
{
    size_t row = KP_COUNT(known) - 1;
    while (row && (known[row].architecture > architecture || known[row].llvm > LLVM_VERSION_MAJOR))
        row--;
    return row;
}

unsigned kp_nvptx_architecture(unsigned architecture)
{
    return known[row_for(architecture)].architecture;
}

bool kp_nvptx_needs_libdevice(const char *text)
{
    return strstr(text, "@__nv_");
}

typedef struct Linking {
    const char *libdevice;
    unsigned architecture;
} Linking;

/* libdevice asks how it is being built. LLVM 14's own answering pass crashes on opaque pointers,
 * and it would ask for less precision than NVRTC does. */
static void answer_reflection(LLVMModuleRef module, unsigned architecture)
{
    LLVMValueRef reflect = LLVMGetNamedFunction(module, "__nvvm_reflect");
    for (LLVMUseRef use; reflect && (use = LLVMGetFirstUse(reflect));) {
        LLVMValueRef call = LLVMGetUser(use), name = LLVMGetOperand(call, 0);
        while (!LLVMIsAGlobalVariable(name))
            name = LLVMGetOperand(name, 0);
        size_t length;
        const char *question = LLVMGetAsString(LLVMGetInitializer(name), &length);
        unsigned answer = strcmp(question, "__CUDA_ARCH") == 0 ? 10 * architecture
                                                               : strstr(question, "PREC") != NULL;
        LLVMReplaceAllUsesWith(call, LLVMConstInt(LLVMTypeOf(call), answer, false));
        LLVMInstructionEraseFromParent(call);
    }
}

static void set_linkage(LLVMModuleRef module, LLVMLinkage linkage)
{
    LLVMValueRef entry = LLVMGetNamedFunction(module, KP_ENTRY_SYMBOL);
    for (LLVMValueRef function = LLVMGetFirstFunction(module); function;
         function = LLVMGetNextFunction(function))
        if (function != entry && !LLVMIsDeclaration(function))
            LLVMSetLinkage(function, linkage);
}

/* Some take pointers, which LLVM 14's NVPTX target cannot pass when they are opaque. */
static void inline_everything(LLVMModuleRef library)
{
    unsigned never = LLVMGetEnumAttributeKindForName("noinline", strlen("noinline"));
    unsigned always = LLVMGetEnumAttributeKindForName("alwaysinline", strlen("alwaysinline"));
    LLVMAttributeRef attribute = LLVMCreateEnumAttribute(LLVMGetModuleContext(library), always, 0);
    for (LLVMValueRef function = LLVMGetFirstFunction(library); function;
         function = LLVMGetNextFunction(function)) {
        if (LLVMIsDeclaration(function))
            continue;
        LLVMRemoveEnumAttributeAtIndex(function, LLVMAttributeFunctionIndex, never);
        LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, attribute);
    }
}

/* Without a handler, LLVM exits on a file that is not bitcode. */
static void ignore_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *context)
{
    (void)diagnostic;
    (void)context;
}

/* With opaque pointers, LLVM 14 crashes on the old form in which libdevice holds inline assembly.
 * So the file is read with typed ones and written anew, once. NULL if it cannot be read. */
static LLVMMemoryBufferRef upgraded(const char *path, LLVMMemoryBufferRef file)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static LLVMMemoryBufferRef kept;
    static char kept_path[PATH_MAX];
    pthread_mutex_lock(&lock);
    if (strcmp(path, kept_path) != 0) {
        LLVMModuleRef library;
        LLVMDisposeMemoryBuffer(kept);
        kept = NULL;
        LLVMContextSetDiagnosticHandler(kp_typed_pointer_context, ignore_diagnostic, NULL);
        if (!LLVMParseBitcodeInContext2(kp_typed_pointer_context, file, &library)) {
            kept = LLVMWriteBitcodeToMemoryBuffer(library);
            LLVMDisposeModule(library);
        }
        snprintf(kept_path, sizeof kept_path, "%s", kept ? path : "");
    }
    LLVMDisposeMemoryBuffer(file);
    file = kept ? LLVMCreateMemoryBufferWithMemoryRangeCopy(LLVMGetBufferStart(kept),
                                                            LLVMGetBufferSize(kept), path)
                : NULL;
    pthread_mutex_unlock(&lock);
    return file;
}

static bool link_libdevice(LLVMModuleRef module, const void *context, KpError *error)
{
    const Linking *linking = context;
    if (!linking->libdevice)
        return true;
    LLVMMemoryBufferRef buffer;
    LLVMModuleRef library;
    char *message = NULL;
    bool is_read = !LLVMCreateMemoryBufferWithContentsOfFile(linking->libdevice, &buffer, &message);
    LLVMDisposeMessage(message);
    if (is_read && kp_typed_pointer_context)
        is_read = (buffer = upgraded(linking->libdevice, buffer));
    /* Lazily and as linkonce, so that only the functions that are called get read. */
    if (is_read && LLVMGetBitcodeModuleInContext2(LLVMGetModuleContext(module), buffer, &library)) {
        LLVMDisposeMemoryBuffer(buffer); /* only a module that is read takes it over */
        is_read = false;
    }
    if (!is_read)
        return kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                            "LLVM " LLVM_VERSION_STRING " cannot read libdevice at %s",
                            linking->libdevice);
    LLVMSetTarget(library, TRIPLE);
    LLVMSetDataLayout(library, LLVMGetDataLayoutStr(module));
    inline_everything(library);
    set_linkage(library, LLVMLinkOnceODRLinkage);
    if (LLVMLinkModules2(module, library))
        return kp_error_set(error, KP_ERROR_RUNTIME, NULL, "LLVM cannot link libdevice at %s",
                            linking->libdevice);
    set_linkage(module, LLVMInternalLinkage);
    answer_reflection(module, linking->architecture);
    return true;
}

static LLVMTargetMachineRef create_machine(unsigned architecture, LLVMCodeGenOptLevel level,
                                           KpError *error)
{
    char name[16], features[16];
    snprintf(name, sizeof name, "sm_%u", kp_nvptx_architecture(architecture));
    snprintf(features, sizeof features, "+ptx%u", known[row_for(architecture)].ptx);
    LLVMTargetRef target = kp_llvm_target(TRIPLE, error);
    return target ? LLVMCreateTargetMachine(target, TRIPLE, name, features, level, LLVMRelocDefault,
                                            LLVMCodeModelDefault)
                  : NULL;
}

bool kp_nvptx_generate(const char *text, const KpOptions *options, unsigned architecture,
                       const char *libdevice, KpBytes *ptx, KpError *error)
{
    KpLevel level = kp_level_of(options);
    char pipeline[256];
    snprintf(pipeline, sizeof pipeline, "always-inline,globaldce,%s", level.pipeline);
    Linking linking = {libdevice, architecture};
    size_t headroom = kp_headroom_to_compile(strlen(text) + (libdevice ? LIBDEVICE_AS_TEXT : 0));
    if (!kp_claim_headroom(headroom, error))
        return false;
    kp_delay_fork();
    KpLlvmJob job = {.text = text,
                     .machine = create_machine(architecture, level.code_generation, error),
                     .pipeline = pipeline,
                     .type = KP_LLVM_ASSEMBLY,
                     .prepare = link_libdevice,
                     .context = &linking};
    bool succeeded = job.machine && kp_run_llvm(&job, ptx, &(KpCodeReport){0}, error);
    kp_allow_fork();
    kp_end_claim(headroom);
    return succeeded;
}
