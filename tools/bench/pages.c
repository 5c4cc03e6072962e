/* Reads and writes through a block table, against the same rows in a flat, head-major cache. */
#include "workloads.h"

#include <stdlib.h>

/* How a server lays out a page of one layer. */
typedef struct page_form {
    const char *name;
    kvk_dtype dtype;
    size_t page_tokens;
    bool transposed; /* each head has K as [element][token], then V; or else [token][head][K, V] */
} page_form;

static const page_form forms[] = {{"pages of 16, bf16", KVK_BF16, 16, false},
                                  {"transposed pages of 128, bf16", KVK_BF16, 128, true},
                                  {"transposed pages of 128, f32", KVK_F32, 128, true}};

/* An engine's memory, with a session of its own in the store. */
typedef struct engine {
    const char *session;
    kvk_store *store;
    const kvk_layout *layout;
    size_t tokens, bytes;
    uint8_t *memory;
    kvk_output outputs[2 * MAX_LAYERS];
    const kvk_pages *pages;
} engine;

static double write_speed(void *context)
{
    const engine *of = context;
    kvk_input inputs[2 * MAX_LAYERS];
    for (size_t i = 0; i < tensor_count(&SMOLLM2); i++) {
        const kvk_output *rows = &of->outputs[i];
        inputs[i] =
            (kvk_input){rows->data, rows->token_stride, rows->head_stride, rows->element_stride, 0};
    }
    kvk_update update = kvk_update_init(of->session);
    update.flags = KVK_REPLACE;
    update.layout = of->layout;
    update.tokens = (int64_t)of->tokens;
    update.inputs = inputs;
    update.input_count = tensor_count(&SMOLLM2);
    update.pages = of->pages;
    double start = seconds_now();
    must(kvk_append(of->store, &update, NULL));
    return (double)of->bytes / (seconds_now() - start);
}

static double read_speed(void *context)
{
    const engine *of = context;
    size_t count = tensor_count(&SMOLLM2);
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    double start = seconds_now();
    must(kvk_snapshot_begin(of->store, NULL, &snapshot));
    must(kvk_find(snapshot, of->session, &session));
    must(of->pages ? kvk_read_pages(session, NULL, of->outputs, count, of->pages, NULL)
                   : kvk_read(session, NULL, of->outputs, count));
    kvk_snapshot_end(snapshot);
    return (double)of->bytes / (seconds_now() - start);
}

static void lay_out(const page_form *form, engine *flat, engine *paged)
{
    ptrdiff_t size = (ptrdiff_t)kvk_dtype_bytes(form->dtype, 1), head = size * SMOLLM2.head_size;
    ptrdiff_t head_page = head * (ptrdiff_t)form->page_tokens;
    size_t each = flat->bytes / tensor_count(&SMOLLM2);
    for (size_t i = 0; i < tensor_count(&SMOLLM2); i++)
        flat->outputs[i] = (kvk_output){flat->memory + i * each, head,
                                        .head_stride = head * (ptrdiff_t)flat->tokens};
    for (size_t i = 0; i < tensor_count(&SMOLLM2); i += 2) {
        uint8_t *pool = paged->memory + i * each;
        kvk_output keys = {pool, 2 * head * SMOLLM2.heads, .head_stride = 2 * head};
        if (form->transposed)
            keys = (kvk_output){pool, head, .head_stride = 2 * head_page};
        paged->outputs[i] = paged->outputs[i + 1] = keys;
        paged->outputs[i + 1].data = pool + (form->transposed ? head_page : head);
        if (form->transposed) {
            paged->outputs[i].token_stride = size;
            paged->outputs[i].element_stride = size * (ptrdiff_t)form->page_tokens;
        }
    }
}

static int32_t *shuffled_table(size_t count)
{
    int32_t *table = allocate(count * sizeof *table);
    uint64_t seed = 1;
    for (size_t i = 0; i < count; i++) {
        size_t other = random_next(&seed) % (i + 1);
        table[i] = table[other];
        table[other] = (int32_t)i;
    }
    return table;
}

static void race(const page_form *form, engine *flat, engine *paged, bool reads)
{
    double (*speed)(void *) = reads ? read_speed : write_speed;
    const rival rivals[] = {{"paged", speed, paged}, {"flat", speed, flat}};
    figure found[2];
    measure(rivals, 2, parameter("pages.rounds", 21, 7, 1), BYTES_PER_SECOND, found);
    results_add(found[0], found[1], AT_LEAST, 0.8, "%s of %zu MiB, %s",
                reads ? "Warm read" : "Unsynced write", flat->bytes / MIB, form->name);
}

/* The flat cache's rows go through the store into the pages, and have to come back from those. */
static void round_trip_check(engine flat, engine paged)
{
    uint8_t *before = memcpy(allocate(flat.bytes), flat.memory, flat.bytes);
    paged.session = flat.session;
    write_speed(&flat);
    read_speed(&paged);
    write_speed(&paged);
    memset(flat.memory, 0, flat.bytes);
    read_speed(&flat);
    if (memcmp(before, flat.memory, flat.bytes) != 0)
        die("rows came back from pages with other bytes");
    free(before);
}

static void compare(const page_form *form, size_t tokens)
{
    const kvk_tensor tensors[] = {{"keys", form->dtype, SMOLLM2.heads, SMOLLM2.head_size},
                                  {"values", form->dtype, SMOLLM2.heads, SMOLLM2.head_size}};
    kvk_layer layers[MAX_LAYERS];
    ptrdiff_t strides[2 * MAX_LAYERS];
    for (uint32_t i = 0; i < SMOLLM2.layers; i++)
        layers[i] = (kvk_layer){.number = i, .tensors = tensors, .tensor_count = 2};
    for (size_t i = 0; i < tensor_count(&SMOLLM2); i++)
        strides[i] = (ptrdiff_t)(2 * form->page_tokens * kvk_row_bytes(tensors));
    int32_t *table = shuffled_table(tokens / form->page_tokens);
    kvk_pages pages = kvk_pages_init(table, tokens / form->page_tokens);
    pages.page_tokens = (int64_t)form->page_tokens;
    pages.pool_pages = (int64_t)pages.table_count;
    pages.page_strides = strides;

    instance kept = instance_open(&KVKEEP, KVK_NO_SYNC);
    size_t bytes = tokens * tensor_count(&SMOLLM2) * kvk_row_bytes(tensors);
    engine flat = {
        "flat", kept.self, &(kvk_layout){layers, SMOLLM2.layers, 0},
        tokens, bytes,     .memory = tokens_make(&SMOLLM2, bytes / token_bytes(&SMOLLM2))};
    engine paged = {"paged", kept.self,       flat.layout,    tokens,
                    bytes,   allocate(bytes), .pages = &pages};
    lay_out(form, &flat, &paged);
    round_trip_check(flat, paged);
    race(form, &flat, &paged, false);
    race(form, &flat, &paged, true);
    instance_close(&kept);
    free(paged.memory);
    free(flat.memory);
    free(table);
}

void workload_pages(void)
{
    for (size_t i = 0; i < COUNT(forms); i++)
        compare(&forms[i], parameter("pages.tokens", 4096, 2048, 256));
}
