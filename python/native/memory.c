#include "memory.h"

#include "from_python.h"

enum {
    MAX_RANK = 8
};

typedef struct array {
    char *data;
    int64_t item_size;
    size_t rank;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK]; /* in bytes */
} array;

place *places_from(call *c, PyObject *sequence, const kvk_layout *layout, bool states,
                   size_t *count)
{
    PyObject **items = items_of(c, sequence, count);
    place *places = items ? call_alloc(c, *count, sizeof *places) : NULL;
    if (!places)
        return NULL;
    size_t n = 0;
    for (size_t l = 0; layout && l < layout->layer_count; l++) {
        const kvk_layer *layer = &layout->layers[l];
        for (size_t i = 0; i < (states ? layer->state_count : layer->tensor_count); i++, n++)
            if (n < *count)
                places[n] = (place){layer, states ? NULL : &layer->tensors[i],
                                    states ? &layer->states[i] : NULL, items[n], n};
    }
    if (n == *count)
        return places;
    refuse("wrong_layout", "the layout has %zu tensors, not %zu", n, *count);
    return NULL;
}

static bool check_rank(size_t rank)
{
    return rank <= MAX_RANK || refuse("invalid", "an array has more than %d dimensions", MAX_RANK);
}

static bool sizes_from(call *c, PyObject *sequence, int64_t *sizes, size_t *count)
{
    PyObject **items = items_of(c, sequence, count);
    if (!items || !check_rank(*count))
        return false;
    for (size_t i = 0; i < *count; i++)
        if (!count_from(items[i], "a size or a stride", &sizes[i]))
            return false;
    return true;
}

static bool is_empty(const array *a)
{
    for (size_t i = 0; i < a->rank; i++)
        if (a->shape[i] == 0)
            return true;
    return false;
}

static bool multiply(int64_t *value, int64_t factor)
{
    return !__builtin_mul_overflow(*value, factor, value);
}

static bool out_of_bounds(void)
{
    return refuse("invalid", "an array's shape and strides reach outside its memory");
}

/* Points an array, whose strides are not negative, at `offset` in `size` bytes of memory. */
static bool locate(array *a, char *memory, int64_t size, int64_t offset)
{
    if (is_empty(a))
        return true;
    int64_t end = 0;
    bool fits = memory && !__builtin_add_overflow(offset, a->item_size, &end);
    for (size_t i = 0; fits && i < a->rank; i++) {
        int64_t reach = a->shape[i] - 1;
        fits = multiply(&reach, a->strides[i]) && !__builtin_add_overflow(end, reach, &end);
    }
    if (!fits || end > size)
        return out_of_bounds();
    a->data = memory + offset;
    return true;
}

static const Py_buffer *buffer_from(call *c, PyObject *exporter, int flags, bool writable)
{
    const Py_buffer *buffer = call_buffer(c, exporter, flags);
    if (!buffer || !writable || !buffer->readonly)
        return buffer;
    refuse("invalid", "cannot read into an array that is read-only");
    return NULL;
}

static bool pack_strides(array *a)
{
    int64_t stride = a->item_size;
    for (size_t i = a->rank; i-- > 0;) {
        a->strides[i] = stride;
        if (!multiply(&stride, a->shape[i]))
            return out_of_bounds();
    }
    return true;
}

/* The buffer protocol promises that every element is in bounds. */
static bool array_from_buffer(call *c, PyObject *given, bool writable, array *a)
{
    const Py_buffer *buffer = buffer_from(c, given, PyBUF_STRIDES, writable);
    if (!buffer || !check_rank((size_t)buffer->ndim))
        return false;
    *a = (array){.data = buffer->buf, .item_size = buffer->itemsize, .rank = (size_t)buffer->ndim};
    for (size_t i = 0; i < a->rank; i++) {
        a->shape[i] = buffer->shape[i];
        a->strides[i] = buffer->strides ? buffer->strides[i] : 0;
    }
    return buffer->strides || pack_strides(a);
}

static bool array_from_address(call *c, PyObject *strides, PyObject *extent, array *a)
{
    int64_t place_in_memory[MAX_RANK] = {0};
    size_t rank = 0, count = 0;
    if (!sizes_from(c, strides, a->strides, &rank) ||
        !sizes_from(c, extent, place_in_memory, &count))
        return false;
    int64_t address = place_in_memory[0], size = place_in_memory[1], offset = place_in_memory[2];
    bool fits = rank == a->rank && multiply(&offset, a->item_size);
    for (size_t i = 0; fits && i < rank; i++)
        fits = multiply(&a->strides[i], a->item_size);
    return fits ? locate(a, (char *)(intptr_t)address, size, offset) : out_of_bounds();
}

static bool array_of(call *c, PyObject *given, bool writable, array *a)
{
    *a = (array){0};
    if (!PyTuple_Check(given))
        return array_from_buffer(c, given, writable, a);
    PyObject *owner, *item_size, *shape, *strides = NULL, *extent = NULL;
    if (!unpack(c, given, "OOO|OO", &owner, &item_size, &shape, &strides, &extent) ||
        !count_from(item_size, "an item's size", &a->item_size) ||
        !sizes_from(c, shape, a->shape, &a->rank))
        return false;
    if (extent)
        return array_from_address(c, strides, extent, a);
    const Py_buffer *buffer = buffer_from(c, owner, PyBUF_SIMPLE, writable);
    return buffer && pack_strides(a) && locate(a, buffer->buf, buffer->len, 0);
}

static bool is_blocked(kvk_dtype dtype)
{
    return kvk_dtype_bytes(dtype, 1) == 0;
}

/* An array holds a quantised dtype as bytes. */
static int64_t item_size_of(kvk_dtype dtype)
{
    return is_blocked(dtype) ? 1 : (int64_t)kvk_dtype_bytes(dtype, 1);
}

static int64_t items_in(kvk_dtype dtype, uint64_t elements)
{
    return (int64_t)(is_blocked(dtype) ? kvk_dtype_bytes(dtype, elements) : elements);
}

static const char *shape_text(const array *a, char text[static 256])
{
    int length = snprintf(text, 256, "[");
    for (size_t i = 0; i < a->rank; i++)
        length += snprintf(text + length, 24, i ? ", %" PRId64 : "%" PRId64, a->shape[i]);
    snprintf(text + length, 2, "]");
    return text;
}

static array first_of(array a)
{
    a.rank--;
    memmove(a.shape, a.shape + 1, a.rank * sizeof *a.shape);
    memmove(a.strides, a.strides + 1, a.rank * sizeof *a.strides);
    return a;
}

static array without_batch(array a, size_t rank)
{
    while (a.rank > rank && a.shape[0] == 1)
        a = first_of(a);
    return a;
}

/* Gives an array the axes [token][head][item], if it has these heads and items. */
static bool arrange(array *a, bool token_major, int64_t heads, int64_t items)
{
    array in = without_batch(*a, 3);
    if (!token_major && heads > 1)
        in = without_batch(in, 2);
    if (in.rank == 3) {
        size_t t = token_major ? 0 : 1, h = 1 - t;
        *a = (array){in.data,
                     in.item_size,
                     3,
                     {in.shape[t], in.shape[h], in.shape[2]},
                     {in.strides[t], in.strides[h], in.strides[2]}};
        return a->shape[1] == heads && a->shape[2] == items;
    }
    int64_t width = items, head_stride = in.strides[1];
    if (in.rank != 2 || !multiply(&width, heads) || in.shape[1] != width ||
        !multiply(&head_stride, items))
        return false;
    *a = (array){in.data,
                 in.item_size,
                 3,
                 {in.shape[0], heads, items},
                 {in.strides[0], head_stride, in.strides[1]}};
    return true;
}

static bool refuse_shape(const place *at, const array *given, const arrangement *form,
                         int64_t items)
{
    char text[256];
    const char *tokens = form->pages ? "page tokens, " : "tokens, ";
    return refuse("wrong_layout",
                  "\"%s\" of layer %" PRIu32 " has shape %s; give [%s%s%" PRIu32 ", %s%" PRId64 "]",
                  at->tensor->name, at->layer->number, shape_text(given, text),
                  form->pages ? "pages, " : "", form->token_major ? tokens : "", at->tensor->heads,
                  form->token_major ? "" : tokens, items);
}

bool paging_from(call *c, PyObject *pages, size_t count, arrangement *form)
{
    if (pages == Py_None)
        return true;
    PyObject *table, *first;
    int64_t entries = 0;
    if (!unpack(c, pages, "OO:Pages", &table, &first) ||
        !(form->pages = call_alloc(c, 1, sizeof *form->pages)) ||
        !(form->page_strides = call_alloc(c, count, sizeof *form->page_strides)))
        return false;
    *form->pages = kvk_pages_init(NULL, 0);
    if (!int32s_from(c, table, &form->pages->table, &entries) ||
        !count_from(first, "the first position of the pages", &form->pages->first))
        return false;
    form->pages->table_count = (size_t)entries;
    form->pages->page_tokens = form->pages->pool_pages = INT64_MAX; /* until a pool says */
    form->pages->page_strides = form->page_strides;
    return true;
}

/* The table has to stay inside the smallest pool. */
static bool note_pool(const place *at, const array *pool, int64_t page_tokens,
                      const arrangement *form)
{
    kvk_pages *pages = form->pages;
    if (pages->page_tokens != INT64_MAX && pages->page_tokens != page_tokens)
        return refuse("wrong_layout",
                      "\"%s\" of layer %" PRIu32 " has pages of %" PRId64 " tokens; give %" PRId64
                      ", as in the pools before it",
                      at->tensor->name, at->layer->number, page_tokens, pages->page_tokens);
    pages->page_tokens = page_tokens;
    pages->pool_pages = pool->shape[0] < pages->pool_pages ? pool->shape[0] : pages->pool_pages;
    form->page_strides[at->index] = pool->strides[0];
    return true;
}

bool rows_from(call *c, const place *at, const arrangement *form, bool writable, kvk_output *rows)
{
    const kvk_tensor *tensor = at->tensor;
    int64_t items = items_in(tensor->dtype, tensor->head_size);
    array given;
    *rows = (kvk_output){0};
    if (!array_of(c, at->given, writable, &given))
        return false;
    if (form->pages && (given.rank != 4 || is_empty(&given)))
        return refuse_shape(at, &given, form, items);
    if (given.rank < 3 && is_empty(&given) && given.shape[given.rank - 1] == 0)
        return true; /* Empty lists lose their last dimensions. */
    array a = form->pages ? first_of(given) : given;
    if (a.item_size != item_size_of(tensor->dtype) ||
        !arrange(&a, form->token_major, tensor->heads, items))
        return refuse_shape(at, &given, form, items);
    if (form->pages && !note_pool(at, &given, a.shape[0], form))
        return false;
    if (is_empty(&a))
        return true;

    /* The library takes a stride of 0 for that of a packed array, which would reach further. */
    for (size_t i = 0; i < 3; i++) {
        if (a.shape[i] > 1 && a.strides[i] == 0)
            return refuse("invalid", "\"%s\" is broadcast; give a copy of it", tensor->name);
        if (a.shape[i] == 1)
            a.strides[i] = 0;
    }
    if (a.strides[2] == a.item_size)
        a.strides[2] = 0;
    *rows = (kvk_output){
        a.data, a.strides[0], a.strides[1], a.strides[2], form->pages ? 0 : a.shape[0], 0};
    return true;
}

bool state_memory_from(call *c, const place *at, bool writable, void **data)
{
    const kvk_state_tensor *state = at->state;
    array wanted = {.item_size = item_size_of(state->dtype), .rank = state->rank}, given;
    for (size_t i = 0; i < wanted.rank; i++)
        wanted.shape[i] = i + 1 < wanted.rank ? (int64_t)state->shape[i]
                                              : items_in(state->dtype, state->shape[i]);
    if (!pack_strides(&wanted) || !array_of(c, at->given, writable, &given))
        return false;
    array a = without_batch(given, wanted.rank);
    char text[256], wanted_text[256];
    if (a.item_size != wanted.item_size || a.rank != wanted.rank || is_empty(&a) ||
        memcmp(a.shape, wanted.shape, a.rank * sizeof *a.shape) != 0)
        return refuse("wrong_layout", "\"%s\" of layer %" PRIu32 " has shape %s; give %s",
                      state->name, at->layer->number, shape_text(&given, text),
                      shape_text(&wanted, wanted_text));
    for (size_t i = 0; i < a.rank; i++)
        if (a.shape[i] > 1 && a.strides[i] != wanted.strides[i])
            return refuse("invalid", "the state \"%s\" must be contiguous", state->name);
    *data = a.data;
    return true;
}

static int64_t integer_at(const char *item, int64_t size, bool is_signed)
{
    union {
        int16_t i16;
        int32_t i32;
        int64_t i64;
    } read;
    switch (size) {
    case 1:
        return is_signed ? (int64_t)(int8_t)*item : (int64_t)(uint8_t)*item;
    case 2:
        memcpy(&read, item, 2);
        return is_signed ? (int64_t)read.i16 : (int64_t)(uint16_t)read.i16;
    case 4:
        memcpy(&read, item, 4);
        return is_signed ? (int64_t)read.i32 : (int64_t)(uint32_t)read.i32;
    default:
        memcpy(&read, item, 8);
        return is_signed || read.i64 >= 0 ? read.i64 : INT64_MAX;
    }
}

bool integers_narrow(call *c, PyObject *given, bool is_signed, PyObject *into, bool *fit)
{
    array a;
    const Py_buffer *target = buffer_from(c, into, PyBUF_SIMPLE, true);
    if (!target || !array_of(c, given, false, &a))
        return false;
    int64_t bytes = sizeof(int32_t);
    bool sound = a.rank > 0 && a.item_size <= 8 && __builtin_popcountll((uint64_t)a.item_size) == 1;
    for (size_t i = 0; i < a.rank; i++)
        sound &= multiply(&bytes, a.shape[i]);
    if (!sound || bytes != target->len)
        return refuse("invalid", "the array is not one of as many integers as there is room for");
    const int64_t length = a.shape[a.rank - 1], stride = a.strides[a.rank - 1];
    int32_t *out = target->buf;
    int64_t lost = 0;
    for (int64_t row = 0; row * length < bytes / (int64_t)sizeof *out; row++) {
        const char *first = a.data;
        for (int64_t axis = (int64_t)a.rank - 2, rest = row; axis >= 0; rest /= a.shape[axis--])
            first += rest % a.shape[axis] * a.strides[axis];
        for (int64_t i = 0; i < length; i++) {
            int64_t value = integer_at(first + i * stride, a.item_size, is_signed);
            *out++ = (int32_t)value;
            lost |= value ^ (int32_t)value;
        }
    }
    *fit = lost == 0;
    return true;
}
