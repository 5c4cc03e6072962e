#include "session/flips.h"

#include "storage/env/table.h"
#include "support/expect.h"

#include <stdlib.h>

typedef struct target {
    int64_t number; /* of the record, over all tables; or with `bytes`, unused */
    const void *bytes;
    size_t size;
    bool hit;
} target;

static kvk_status flip_in(txn *in, const scan *at, size_t offset)
{
    size_t size = at->value.size;
    uint8_t *copy = memcpy(allocate(size), at->value.data, size), *value = NULL;
    copy[offset] ^= 1U;
    kvk_status status = table_reserve(in, &at->key, size, &value);
    if (status == KVK_OK)
        memcpy(value, copy, size);
    free(copy);
    return status;
}

static kvk_status flip(txn *in, void *context)
{
    target *wanted = context;
    int64_t number = 0;
    for (table each = 0; each < TABLE_COUNT; each++) {
        key all = key_empty(each);
        scan at;
        TRY(scan_begin(in, &at, &all));
        while (at.value.data) {
            const uint8_t *found =
                wanted->bytes ? memmem(at.value.data, at.value.size, wanted->bytes, wanted->size)
                : number++ == wanted->number ? at.value.data + at.value.size / 2
                                             : NULL;
            wanted->hit |= found != NULL;
            if (found)
                TRY(flip_in(in, &at, (size_t)(found - at.value.data)));
            TRY(scan_next(in, &at));
        }
    }
    return KVK_OK;
}

bool flip_in_record(kvk_store *handle, int64_t number)
{
    target wanted = {.number = number};
    assert_ok(txn_write(handle, flip, &wanted));
    return wanted.hit;
}

bool flip_in_bytes(kvk_store *handle, const void *bytes, size_t size)
{
    target wanted = {.bytes = bytes, .size = size};
    assert_ok(txn_write(handle, flip, &wanted));
    return wanted.hit;
}
