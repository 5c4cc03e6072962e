/* Opens one of mlx-lm's prompt caches, and finds its rows by position. */
#include "formats/mlx/read.h"

#include <ctype.h>

bool kvf_mlx_recognise(const kvf_st_header *header)
{
    size_t count = header->tensor_count;
    if (count > 0 && !isdigit((unsigned char)header->tensors[count - 1].name[0]))
        return false;
    return kvf_st_find_entry(header, MLX_LAYOUT_MARK) != NULL;
}

/* Python writes no entries as one empty value. */
static mlx_source source_of(mlx_reading *r, const mlx_cache *cache)
{
    mlx_source from = {.entries = kvf_mlx_entries(cache)};
    if (r->mlx->layout == KVK_MLX_0_32)
        return from;
    kvf_st_entry *none = kvf_st_find_entry(r->header, from.entries.text);
    if (none)
        none->taken = !none->value[0];
    while (kvf_st_find_entry(r->header,
                             kvf_mlx_name("%s.%zu", from.entries.text, from.entry_count).text))
        from.entry_count++;
    return from;
}

/* Each cache that is read takes a tensor, so there is always room for one more. */
static kvk_status add_cache(mlx_reading *r, mlx_cache start, mlx_source from, const char *class,
                            kvk_layer *stored)
{
    mlx_cache *cache = &r->mlx->caches[r->mlx->cache_count++];
    *cache = start;
    return kvf_mlx_read_cache(r, from, class, cache, stored);
}

/* The newer layout spells it in a tensor. It is left empty after the last member. */
static kvk_status read_member_class(mlx_reading *r, const mlx_cache *member, mlx_name *class)
{
    mlx_name place = kvf_mlx_member_class(r->mlx->layout, member);
    *class = (mlx_name){""};
    if (r->mlx->layout == KVK_MLX_0_31) {
        const char *text = kvf_st_take_entry(r->header, place.text);
        *class = kvf_mlx_name("%s", text ? text : "");
        return KVK_OK;
    }
    int32_t letters[sizeof class->text - 1];
    size_t count = 0;
    if (kvf_st_take_tensor(r->header, place.text))
        TRY(kvf_mlx_read_integers(r, place.text, letters, sizeof class->text - 1, &count));
    for (size_t i = 0; i < count; i++)
        class->text[i] = (char)(letters[i] >= ' ' && letters[i] <= '~' ? letters[i] : '?');
    return KVK_OK;
}

static kvk_status read_list(mlx_reading *r, size_t i, kvk_layer *stored)
{
    for (mlx_cache member = {.layer = i, .listed = true};; member.member++) {
        mlx_name class;
        TRY(read_member_class(r, &member, &class));
        if (!class.text[0])
            return KVK_OK;
        TRY(add_cache(r, member, source_of(r, &member), class.text, stored));
    }
}

/* Its entries are the number of members; then each one's class, how many tensors and entries it
 * has, and those entries. */
static kvk_status read_swift_list(mlx_reading *r, size_t i, mlx_source all, kvk_layer *stored)
{
    int64_t members = 0;
    TRY(kvf_mlx_read_count(r, kvf_mlx_name("0.%zu.0", i).text, &members));
    mlx_source from = {.entries = all.entries, .first_entry = 1, .flat = true};
    for (size_t m = 0; m < (size_t)members; m++) {
        int64_t tensors = 0, entries = 0;
        size_t at = from.first_entry + from.entry_count, before = r->tensor_count + r->state_count;
        const char *class = kvf_st_take_entry(r->header, kvf_mlx_name("0.%zu.%zu", i, at).text);
        TRY(kvf_mlx_read_count(r, kvf_mlx_name("0.%zu.%zu", i, at + 1).text, &tensors));
        TRY(kvf_mlx_read_count(r, kvf_mlx_name("0.%zu.%zu", i, at + 2).text, &entries));
        from.first_entry = at + 3;
        from.entry_count = (size_t)entries;
        bool fits = class && from.first_entry + from.entry_count <= all.entry_count;
        if (fits)
            TRY(add_cache(r, (mlx_cache){.layer = i, .listed = true, .member = m}, from, class,
                          stored));
        if (!fits || r->tensor_count + r->state_count - before > (size_t)tensors)
            return FAIL(KVK_INVALID, "member %zu does not fit the counts of MLX's Swift library",
                        m);
        from.first_tensor += (size_t)tensors;
    }
    return KVK_OK;
}

static const char *class_of(mlx_reading *r, size_t i)
{
    return kvf_st_take_entry(r->header, kvf_mlx_class_key(r->mlx->layout, i).text);
}

static kvk_status read_layer(mlx_reading *r, size_t i, kvk_layer *stored)
{
    *stored = (kvk_layer){.number = (uint32_t)i,
                          .tensors = r->tensors + r->tensor_count,
                          .states = r->states + r->state_count};
    mlx_cache whole = {.layer = i};
    mlx_source from = source_of(r, &whole);
    if (strcmp(class_of(r, i), MLX_LIST_CLASS) != 0)
        return add_cache(r, whole, from, class_of(r, i), stored);
    TRY(from.entry_count > 0 ? read_swift_list(r, i, from, stored) : read_list(r, i, stored));
    if (stored->tensor_count + stored->state_count == 0)
        return FAIL(KVK_INVALID, "its " MLX_LIST_CLASS " names no member");
    if (stored->tensor_count > KVK_MAX_TENSORS || stored->state_count > KVK_MAX_TENSORS)
        return FAIL(KVK_LIMIT, "it has more than %d tensors of one kind", KVK_MAX_TENSORS);
    return KVK_OK;
}

static kvk_status in_layer(size_t i, kvk_status status)
{
    return status == KVK_OK ? KVK_OK : FAIL(status, "mlx-lm's layer %zu: %s", i, kvk_error());
}

static kvk_status read_layers(mlx_reading *r)
{
    size_t count = 0, tensors = r->header->tensor_count;
    while (class_of(r, count))
        count++;
    if (count == 0)
        return FAIL(KVK_INVALID, "it looks like mlx-lm's, but names no layer's class");
    if (count > KVK_MAX_LAYERS)
        return FAIL(KVK_LIMIT, "it has more than %d layers", KVK_MAX_LAYERS);
    kvk_layer *layers = NULL;
    ALLOC(&r->file->memory, layers, count);
    ALLOC(&r->file->memory, r->mlx->caches, tensors + 1);
    ALLOC(&r->file->memory, r->tensors, tensors);
    ALLOC(&r->file->memory, r->states, tensors);
    ALLOC(&r->file->memory, r->mlx->rows, tensors);
    ALLOC(&r->file->memory, r->mlx->states, tensors);
    r->file->cache.layout = (kvk_layout){layers, count, 0};
    for (size_t i = 0; i < count; i++)
        TRY(in_layer(i, read_layer(r, i, &layers[i])));
    return KVK_OK;
}

static kvk_status check_offset(mlx_cache *cache, int64_t position)
{
    int64_t *n = cache->numbers;
    if (n[MLX_OFFSET] == KVK_UNSET)
        n[MLX_OFFSET] = position;
    if (n[MLX_OFFSET] == 0)
        return FAIL(KVK_UNSUPPORTED, "it has no tokens; save a cache that has read a prompt");
    if (cache->kind != MLX_ROTATING && n[MLX_OFFSET] - n[MLX_START] > cache->rows)
        return FAIL(KVK_INVALID, "its offset is %" PRId64 ", but it has only %" PRId64 " rows",
                    n[MLX_OFFSET], cache->rows);
    if (n[MLX_OFFSET] != position)
        return FAIL(KVK_UNSUPPORTED,
                    "it has read %" PRId64 " tokens, but earlier layers have read %" PRId64
                    "; save one model's cache, between two steps",
                    n[MLX_OFFSET], position);
    if (cache->kind == MLX_CHUNKED && n[MLX_START] > max64(position - n[MLX_MAX_SIZE], 0))
        return FAIL(KVK_UNSUPPORTED,
                    "its rows begin at position %" PRId64 ", so it lacks some of its last %" PRId64
                    " tokens; it was trimmed, or mlx-lm 0.31 dropped them, which 0.32 does not",
                    n[MLX_START], n[MLX_MAX_SIZE]);
    return KVK_OK;
}

static kvk_status read_position(mlx_file *mlx, int64_t *position)
{
    *position = KVK_UNSET;
    for (size_t i = 0; i < mlx->cache_count && *position == KVK_UNSET; i++)
        if (mlx->caches[i].kind != MLX_ARRAYS)
            *position = mlx->caches[i].numbers[MLX_OFFSET];
    if (*position == KVK_UNSET)
        return FAIL(KVK_UNSUPPORTED,
                    "the file does not say how many tokens it has read: an ArraysCache never does, "
                    "nor a full ChunkedKVCache of mlx-lm 0.31; kvkeep needs another layer to tell");
    for (mlx_cache *cache = mlx->caches; cache < mlx->caches + mlx->cache_count; cache++)
        if (cache->kind != MLX_ARRAYS)
            TRY(in_layer(cache->layer, check_offset(cache, *position)));
    return KVK_OK;
}

/* Other keys are those of a program that saved the file again. */
static bool is_in_tree(const char *key)
{
    return isdigit((unsigned char)key[0]);
}

/* Dropping a tensor or a setting in silence would give a cache that loads and is wrong. */
static kvk_status check_all_taken(const kvf_st_header *header, kvk_mlx_layout layout)
{
    const char *kind = "tensor", *name = NULL;
    for (size_t i = 0; !name && i < header->tensor_count; i++)
        if (!header->tensors[i].taken)
            name = header->tensors[i].name;
    for (size_t i = 0; !name && i < header->entry_count; i++) {
        const char *key = header->entries[i].key;
        bool lists_scalar = layout == KVK_MLX_0_32 && starts_with(key, "2.");
        kind = "the key";
        if (!header->entries[i].taken && is_in_tree(key) && !lists_scalar &&
            !starts_with(key, user_prefix_of(layout)))
            name = key;
    }
    if (name)
        return FAIL(KVK_UNSUPPORTED,
                    "%s \"%.200s\" is no part of what kvkeep knows of mlx-lm's classes; "
                    "the file is damaged, or needs a newer kvkeep",
                    kind, name);
    return KVK_OK;
}

static kvk_status read_rows(kvk_file *file, size_t index, kvk_range rows, uint8_t *out)
{
    const mlx_rows *from = &((const mlx_file *)file->reader)->rows[index];
    const kvk_layer *layer = &file->cache.layout.layers[from->cache->layer];
    kvk_ranges held = kvf_cache_holds(&file->cache, NULL, layer);
    /* What is asked for never spans the gap after the sinks. */
    bool past_gap = rows.begin >= range_size(held.at[0]);
    int64_t shift = past_gap ? held.at[1].begin - range_size(held.at[0]) : held.at[0].begin;
    for (kvk_range rest = {rows.begin + shift, rows.end + shift}; rest.begin < rest.end;) {
        int64_t row = 0, count = range_size(kvf_mlx_run(from->cache, rest, &row));
        TRY(read_checked(file, &from->array, (kvk_range){row, row + count}, out));
        out += (uint64_t)count * from->array.heads * from->array.head_bytes;
        rest.begin += count;
    }
    /* In a ring, the newest row need not be the last. */
    bool newest = rows.end + shift == file->cache.position;
    return newest ? kvf_checksums_finish(&file->checksums, &file->input, &from->array) : KVK_OK;
}

static kvk_status read_part(kvk_file *file, const kvk_checkpoint *at, kvk_part part, size_t index,
                            kvk_range rows, void *out)
{
    (void)at;
    const mlx_file *mlx = file->reader;
    return part == KVK_PART_STATE ? read_checked(file, &mlx->states[index], rows, out)
                                  : read_rows(file, index, rows, out);
}

/* They are known by their value, since a change to their key could make it one of the user's. */
static kvk_status check_header(mlx_reading *r)
{
    kvf_st_entry *sums = kvf_st_find_entry(r->header, MLX_LAYOUT_MARK);
    bool newer = !sums->value[0] || starts_with(sums->value, KVF_CHECKSUMS_TAG);
    r->mlx->layout = newer ? KVK_MLX_0_32 : KVK_MLX_0_31;
    for (size_t i = 0; !newer && i < r->header->entry_count; i++)
        if (!starts_with(sums->value, KVF_CHECKSUMS_TAG))
            sums = &r->header->entries[i];
    if (!starts_with(sums->value, KVF_CHECKSUMS_TAG))
        return KVK_OK;
    sums->taken = true;
    r->file->checksums.advice = "load it and save it with mlx-lm, which drops the checksums";
    return kvf_st_check(r->header, sums, is_in_tree, &r->file->checksums);
}

kvk_status kvf_mlx_open(kvk_file *file, kvf_st_header *header)
{
    mlx_reading r = {.file = file, .header = header};
    kvf_cache *cache = &file->cache;
    ALLOC(&file->memory, r.mlx, 1);
    file->reader = r.mlx;
    file->read = read_part;
    TRY(check_header(&r));
    TRY(read_layers(&r));
    TRY(kvf_st_refuse_boolean(header));
    TRY(check_all_taken(header, r.mlx->layout));
    TRY(read_position(r.mlx, &cache->position));
    cache->sinks = KVK_UNSET;
    cache->history.kept = (kvk_ranges){1, {{0, cache->position}}};
    cache->state_position = r.state_count > 0 ? cache->position : 0;
    return kvf_mlx_annotate(file, header);
}
