#include "ir/compound.h"

#include "base/heap_text.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE_SIZE = 256, PAGE_COUNT = 1024, BUCKET_COUNT = 1024 };

typedef struct Entry {
    KpCompound compound;
    KpType type;
    struct Entry *same_hash;
    KpMember members[]; /* and then the names */
} Entry;

/* Entries never move, so whoever has been given a KpType reads its entry without the lock. */
static struct {
    pthread_mutex_t lock;
    pthread_once_t once;
    Entry **pages[PAGE_COUNT], *buckets[BUCKET_COUNT];
    uint32_t count;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER, .once = PTHREAD_ONCE_INIT};

const KpCompound *kp_compound(KpType type)
{
    uint32_t index = kp_element_of(type) - KP_FIRST_COMPOUND;
    return &table.pages[index / PAGE_SIZE][index % PAGE_SIZE]->compound;
}

static void lock(void)
{
    pthread_mutex_lock(&table.lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&table.lock);
}

static void survive_forks(void)
{
    pthread_atfork(lock, unlock, unlock);
}

static uint32_t member_count(const KpCompound *compound)
{
    return compound->kind < KP_KIND_STRUCT ? 0 : compound->count;
}

static Entry **bucket_of(const KpCompound *compound)
{
    uint64_t hash = ((compound->kind * 31 + compound->component) * 31 + compound->rows) * 31 +
                    (uint64_t)compound->count;
    for (const char *at = compound->name; at && *at; at++)
        hash = hash * 31 + (unsigned char)*at;
    for (uint32_t k = 0; k < member_count(compound); k++)
        hash = hash * 31 + compound->members[k].type;
    return &table.buckets[(hash * 0x9e3779b97f4a7c15U >> 32) % BUCKET_COUNT];
}

static bool is_same(const KpCompound *known, const KpCompound *wanted)
{
    bool same = known->kind == wanted->kind && known->component == wanted->component &&
                known->rows == wanted->rows && known->columns == wanted->columns &&
                known->count == wanted->count && known->repeats == wanted->repeats &&
                known->array == wanted->array &&
                (!wanted->name || strcmp(known->name, wanted->name) == 0);
    for (uint32_t k = 0; same && k < member_count(known); k++)
        same = known->members[k].type == wanted->members[k].type &&
               strcmp(known->members[k].name, wanted->members[k].name) == 0;
    return same;
}

static void name_tensor(KpHeapText *text, const KpCompound *tensor)
{
    static const char *const kinds[] = {"", "vec", "mat", "quat", "transform", "struct"};
    static const char *const suffixes[KP_FIRST_COMPOUND] = {
        [KP_I8] = "b",  [KP_I16] = "s",  [KP_I32] = "i",  [KP_I64] = "l",
        [KP_U8] = "ub", [KP_U16] = "us", [KP_U32] = "ui", [KP_U64] = "ul",
        [KP_F16] = "h", [KP_F32] = "f",  [KP_F64] = "d"};
    kp_heap_printf(text, "%s", kinds[tensor->kind]);
    if (tensor->kind == KP_KIND_VEC && tensor->count)
        kp_heap_printf(text, "%u", tensor->count);
    if (tensor->kind == KP_KIND_MAT && (tensor->rows || tensor->columns))
        kp_heap_printf(text, tensor->rows > 9 || tensor->columns > 9 ? "%ux%u" : "%u%u",
                       tensor->rows, tensor->columns);
    if (suffixes[tensor->component])
        kp_heap_printf(text, "%s", suffixes[tensor->component]);
    else
        kp_heap_printf(text, "[%s]", kp_element_name(tensor->component));
}

static void name_tuple(KpHeapText *text, const KpCompound *tuple)
{
    kp_heap_printf(text, "tuple[");
    for (uint32_t k = 0; k < tuple->count; k++)
        kp_heap_printf(text, kp_rank_of(tuple->members[k].type) ? "%sarray[%s]" : "%s%s",
                       k ? ", " : "", kp_element_name(tuple->members[k].type));
    kp_heap_printf(text, "%s", tuple->repeats ? ", ...]" : "]");
}

/* The compound's name and then its members', each with its NUL. */
static char *join_names(const KpCompound *compound, size_t *size_bytes)
{
    KpHeapText text = {0};
    if (compound->name)
        kp_heap_printf(&text, "%s", compound->name);
    else
        (compound->kind == KP_KIND_TUPLE ? name_tuple : name_tensor)(&text, compound);
    for (uint32_t k = 0; k < member_count(compound); k++)
        kp_heap_printf(&text, "%c%s", 0, compound->members[k].name);
    *size_bytes = text.length + 1;
    return kp_heap_text_take(&text);
}

static uint64_t round_up(uint64_t bytes, uint32_t alignment)
{
    return (bytes + alignment - 1) / alignment * alignment;
}

static bool lay_out(KpCompound *compound, KpMember *members)
{
    uint64_t bytes = 0;
    for (KpMember *member = members; member < members + member_count(compound); member++) {
        uint32_t alignment = kp_alignment_of(member->type);
        bytes = round_up(bytes, alignment);
        member->offset = (uint32_t)bytes;
        bytes += kp_bytes_of(member->type);
        if (alignment > compound->alignment)
            compound->alignment = alignment;
        KpType inner = kp_element_of(member->type);
        if (kp_is_compound(inner) && kp_compound(inner)->depth >= compound->depth)
            compound->depth = kp_compound(inner)->depth + 1;
        compound->has_arrays |= kp_holds_arrays(member->type);
        compound->is_generic |= kp_is_generic(member->type);
    }
    if (compound->kind >= KP_KIND_STRUCT) /* as in C++, an empty struct takes a byte */
        compound->bytes = (uint32_t)round_up(bytes + !bytes, compound->alignment);
    return bytes <= KP_MAX_COMPOUND_BYTES && compound->depth < KP_MAX_COMPOUND_DEPTH;
}

static Entry *make_entry(const KpCompound *wanted)
{
    uint32_t count = member_count(wanted);
    size_t name_bytes;
    char *names = join_names(wanted, &name_bytes);
    Entry *entry = names ? malloc(sizeof(Entry) + count * sizeof(KpMember) + name_bytes) : NULL;
    if (entry) {
        const char *name = memcpy(entry->members + count, names, name_bytes);
        entry->compound = *wanted;
        entry->compound.name = name;
        entry->compound.members = entry->members;
        for (uint32_t k = 0; k < count; k++)
            entry->members[k] = (KpMember){name += strlen(name) + 1, wanted->members[k].type, 0};
    }
    free(names);
    if (!entry || lay_out(&entry->compound, entry->members))
        return entry;
    free(entry);
    return NULL;
}

static Entry *add_entry(const KpCompound *wanted, Entry **bucket)
{
    if (table.count == PAGE_COUNT * PAGE_SIZE)
        return NULL;
    Entry ***page = &table.pages[table.count / PAGE_SIZE];
    if (!*page)
        *page = calloc(PAGE_SIZE, sizeof(Entry *));
    Entry *entry = *page ? make_entry(wanted) : NULL;
    if (!entry)
        return NULL;
    entry->type = KP_FIRST_COMPOUND + table.count;
    entry->same_hash = *bucket;
    return *bucket = (*page)[table.count++ % PAGE_SIZE] = entry;
}

KpType kp_intern_type(const KpCompound *wanted)
{
    pthread_once(&table.once, survive_forks);
    lock();
    Entry **bucket = bucket_of(wanted), *entry = *bucket;
    while (entry && !is_same(&entry->compound, wanted))
        entry = entry->same_hash;
    if (!entry)
        entry = add_entry(wanted, bucket);
    unlock();
    return entry ? entry->type : KP_VOID;
}

KpType kp_tensor_type(KpKind kind, KpType component, uint32_t rows, uint32_t columns)
{
    if (kind != KP_KIND_MAT)
        rows = 1;
    if (kind > KP_KIND_MAT)
        columns = kind == KP_KIND_QUAT ? 4 : 7;
    if ((uint64_t)rows * columns > KP_MAX_COMPONENTS)
        return KP_VOID;
    return kp_intern_type(
        &(KpCompound){.kind = kind,
                      .bytes = rows * columns * kp_element_bytes(component),
                      .alignment = kp_alignment_of(component),
                      .rows = rows,
                      .columns = columns,
                      .component = component,
                      .count = rows * columns,
                      .is_generic = !rows || !columns || kp_is_generic(component)});
}

KpType kp_struct_type(const char *name, const KpMember *members, uint32_t count)
{
    return kp_intern_type(&(KpCompound){
        .kind = KP_KIND_STRUCT, .name = name, .alignment = 1, .count = count, .members = members});
}

KpType kp_tuple_type(const KpMember *members, uint32_t count, bool repeats)
{
    return kp_intern_type(&(KpCompound){.kind = KP_KIND_TUPLE,
                                        .alignment = 1,
                                        .count = count,
                                        .members = members,
                                        .is_generic = repeats,
                                        .repeats = repeats});
}

uint32_t kp_bytes_of(KpType type)
{
    return kp_rank_of(type) ? sizeof(KpStoredArray) : kp_element_bytes(type);
}

uint32_t kp_alignment_of(KpType type)
{
    if (kp_is_compound(type))
        return kp_compound(type)->alignment;
    return kp_is_scalar(type) ? kp_element_bytes(type) : _Alignof(KpStoredArray);
}

bool kp_holds_arrays(KpType type)
{
    return kp_rank_of(type) || (kp_is_compound(type) && kp_compound(type)->has_arrays);
}

bool kp_is_generic(KpType type)
{
    KpType element = kp_element_of(type);
    return kp_rank_of(type) == KP_WILD_RANK ||
           (kp_is_compound(element) ? kp_compound(element)->is_generic : element >= KP_WILD_ANY);
}

bool kp_type_matches(KpType pattern, KpType type)
{
    if (pattern == type || pattern == KP_WILD_ANY)
        return true;
    if (kp_rank_of(pattern))
        return (kp_rank_of(pattern) == kp_rank_of(type) ||
                (kp_rank_of(pattern) == KP_WILD_RANK && kp_rank_of(type))) &&
               kp_type_matches(kp_element_of(pattern), kp_element_of(type));
    if (kp_is_compound(pattern) && kp_is_compound(type) && kp_compound(pattern)->indirection)
        return kp_compound(pattern)->indirection == kp_compound(type)->indirection &&
               kp_type_matches(kp_compound(pattern)->array, kp_compound(type)->array);
    if (kp_is_tensor(pattern) && kp_kind_of(pattern) == kp_kind_of(type)) {
        const KpCompound *wanted = kp_compound(pattern), *given = kp_compound(type);
        return (!wanted->rows || wanted->rows == given->rows) &&
               (!wanted->columns || wanted->columns == given->columns) &&
               kp_type_matches(wanted->component, given->component);
    }
    return pattern == KP_WILD_SCALAR  ? kp_is_integer(type) || kp_is_float(type)
           : pattern == KP_WILD_FLOAT ? kp_is_float(type)
                                      : pattern == KP_WILD_INT && kp_is_integer(type);
}

static bool each_leaf(KpType type, KpLeafVisitor *visit, void *context, const KpMember **path,
                      unsigned depth)
{
    if (!kp_is_compound(type) || !kp_holds_arrays(type))
        return visit(context, type, path, depth);
    const KpCompound *compound = kp_compound(type);
    for (uint32_t k = 0; k < compound->count; k++) {
        path[depth] = &compound->members[k];
        if (!each_leaf(path[depth]->type, visit, context, path, depth + 1))
            return false;
    }
    return true;
}

bool kp_each_leaf(KpType type, KpLeafVisitor *visit, void *context)
{
    const KpMember *path[KP_MAX_COMPOUND_DEPTH];
    return each_leaf(type, visit, context, path, 0);
}
