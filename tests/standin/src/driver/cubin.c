/* Reads what `cuobjdump --dump-elf` would show of a CUBIN. */
#include "module.h"

#include <elf.h>
#include <string.h>

/* A .nv.info section is a list of these. The format SIZED has `value` more bytes after it. */
typedef struct Attribute {
    uint8_t format, kind;
    uint16_t value;
    uint32_t words[];
} Attribute;

enum { SIZED = 4, MAX_THREADS = 0x05, PARAMETER_BYTES = 0x19, REGISTERS = 0x2f };

int cubin_architecture(const char *cubin)
{
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)cubin;
    return (header->e_ident[EI_ABIVERSION] >= 8 ? header->e_flags >> 8 : header->e_flags) & 0xff;
}

static const Elf64_Shdr *find_section(const char *cubin, const char *prefix, const char *rest)
{
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)cubin;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(cubin + header->e_shoff);
    for (int i = 0; i < header->e_shnum; i++) {
        const char *name = cubin + sections[header->e_shstrndx].sh_offset + sections[i].sh_name;
        if (!strncmp(name, prefix, strlen(prefix)) && !strcmp(name + strlen(prefix), rest))
            return &sections[i];
    }
    return NULL;
}

static void read_attributes(const char *cubin, const Elf64_Shdr *section, uint32_t symbol,
                            CUfunction function)
{
    for (size_t at = 0; at < section->sh_size;) {
        const Attribute *attribute = (const Attribute *)(cubin + section->sh_offset + at);
        if (attribute->kind == MAX_THREADS)
            function->bound = attribute->words[0];
        if (attribute->kind == PARAMETER_BYTES)
            function->parameter_bytes = attribute->value;
        if (attribute->kind == REGISTERS && attribute->words[0] == symbol)
            function->registers = attribute->words[1];
        at += sizeof *attribute + (attribute->format == SIZED ? attribute->value : 0);
    }
}

bool describe_function(const char *cubin, CUfunction function)
{
    const Elf64_Shdr *code = find_section(cubin, ".text.", function->name);
    if (!code)
        return false;
    uint32_t symbol = code->sh_info & 0xffffff;
    function->bound = MAX_BLOCK;
    read_attributes(cubin, find_section(cubin, ".nv.info", ""), symbol, function);
    read_attributes(cubin, find_section(cubin, ".nv.info.", function->name), symbol, function);
    return true;
}
