/* Each object gets a JIT of its own. That costs little, as it compiles nothing; and then every
 * entry can have the same name, threads share no state, and disposing of the JIT frees everything.
 */
#include "runtime/link.h"

#include "runtime/announce.h"
#include "runtime/generate.h"
#include "runtime/headroom.h"
#include "runtime/symbols.h"

#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Object.h>
#include <string.h>

static bool define_symbol(LLVMOrcLLJITRef jit, const char *name, KpError *error)
{
    uintptr_t address = kp_symbol_address(name);
    if (!address)
        return kp_error_set(error, KP_ERROR_INTERNAL, NULL,
                            "the generated code calls `%s`, which the runtime does not offer",
                            name);
    /* LLVM 15 renamed the pair, but not the pointer to it. */
    __typeof__(*(LLVMOrcCSymbolMapPairs)NULL) pair = {
        LLVMOrcLLJITMangleAndIntern(jit, name),
        {address, {LLVMJITSymbolGenericFlagsExported | LLVMJITSymbolGenericFlagsCallable, 0}},
    };
    LLVMOrcMaterializationUnitRef unit = LLVMOrcAbsoluteSymbols(&pair, 1);
    LLVMErrorRef status = LLVMOrcJITDylibDefine(LLVMOrcLLJITGetMainJITDylib(jit), unit);
    if (status)
        LLVMOrcDisposeMaterializationUnit(unit);
    return kp_llvm_succeeded(status, "define a routine of the runtime", error);
}

/* Done here, since newer JITs would look for what is left in the whole process. */
static bool define_imports(LLVMOrcLLJITRef jit, LLVMMemoryBufferRef object, KpError *error)
{
    char *message = NULL;
    LLVMBinaryRef binary = LLVMCreateBinary(object, NULL, &message);
    if (!binary) {
        kp_error_set(error, KP_ERROR_INTERNAL, NULL, "LLVM could not read an object: %s", message);
        LLVMDisposeMessage(message);
        return false;
    }
    LLVMSectionIteratorRef section = LLVMObjectFileCopySectionIterator(binary);
    LLVMSymbolIteratorRef symbol = LLVMObjectFileCopySymbolIterator(binary);
    bool defined = true;
    for (; defined && !LLVMObjectFileIsSymbolIteratorAtEnd(binary, symbol);
         LLVMMoveToNextSymbol(symbol)) {
        LLVMMoveToContainingSection(section, symbol);
        const char *name = LLVMGetSymbolName(symbol);
        if (LLVMObjectFileIsSectionIteratorAtEnd(binary, section) &&
            strcmp(name, KP_MODULE_NAME) != 0)
            defined = define_symbol(jit, name, error);
    }
    LLVMDisposeSymbolIterator(symbol);
    LLVMDisposeSectionIterator(section);
    LLVMDisposeBinary(binary);
    return defined;
}

/* The same failure comes back from the lookup; LLVM would also print it. */
static void ignore_error(void *context, LLVMErrorRef status)
{
    (void)context;
    LLVMConsumeError(status);
}

static LLVMOrcLLJITRef create_jit(const KpCpu *cpu, KpError *error)
{
    LLVMTargetMachineRef machine = kp_create_machine(cpu, LLVMCodeGenLevelNone, error);
    if (!machine)
        return NULL;
    LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
    LLVMOrcLLJITBuilderSetJITTargetMachineBuilder(
        builder, LLVMOrcJITTargetMachineBuilderCreateFromTargetMachine(machine));
    LLVMOrcLLJITRef jit;
    if (!kp_llvm_succeeded(LLVMOrcCreateLLJIT(&jit, builder), "start its linker", error))
        return NULL;
    LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(jit), ignore_error,
                                            NULL);
    return jit;
}

static bool add_object(LLVMOrcLLJITRef jit, KpBytes object, KpError *error)
{
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data, object.size, KP_MODULE_NAME);
    if (!define_imports(jit, buffer, error)) {
        LLVMDisposeMemoryBuffer(buffer);
        return false;
    }
    return kp_llvm_succeeded(
        LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit), buffer), "load the kernel",
        error);
}

static bool link_object(const KpCpu *cpu, KpBytes object, KpCode *code, KpError *error)
{
    LLVMOrcLLJITRef jit = create_jit(cpu, error);
    if (!jit)
        return false;
    code->linked = (struct KpLinked *)jit;
    LLVMOrcExecutorAddress address;
    if (!add_object(jit, object, error) ||
        !kp_llvm_succeeded(LLVMOrcLLJITLookup(jit, &address, KP_ENTRY_SYMBOL), "link the kernel",
                           error)) {
        kp_unlink(code);
        return false;
    }
    code->entry = (KpEntry *)(uintptr_t)address;
    code->announced = kp_announce(object, (uintptr_t)address, code->name);
    return true;
}

bool kp_link(const KpCpu *cpu, KpBytes object, KpCode *code, KpError *error)
{
    size_t headroom = kp_headroom_to_link(object.size);
    if (!kp_claim_headroom(headroom, error))
        return false;
    bool linked = link_object(cpu, object, code, error);
    kp_end_claim(headroom);
    return linked;
}

void kp_unlink(KpCode *code)
{
    kp_retract(code->announced);
    code->announced = NULL;
    /* Newer LLVMs allocate as they unload, and a leak is better than an abort. */
    size_t headroom = kp_headroom_to_link(0);
    if (kp_claim_headroom(headroom, NULL)) {
        LLVMErrorRef status = LLVMOrcDisposeLLJIT((LLVMOrcLLJITRef)code->linked);
        if (status)
            LLVMConsumeError(status);
        kp_end_claim(headroom);
    }
    code->linked = NULL;
}
