#include "ggml/cursor.h"

static const struct {
    uint8_t bytes;
    bool whole, has_sign;
} types[] = {{1, true, false},  {1, true, true},   {2, true, false}, {2, true, true},
             {4, true, false},  {4, true, true},   {4, false, true}, {1, true, false},
             {0, false, false}, {0, false, false}, {8, true, false}, {8, true, true},
             {8, false, true}};

static kvk_status check_left(const kvg_cursor *cursor, uint64_t count, uint64_t each)
{
    if (count > (cursor->input.size - cursor->at) / each)
        return FAIL(KVK_INVALID,
                    "it is truncated or damaged: what begins at byte %" PRIu64 " passes its end",
                    cursor->at);
    return KVK_OK;
}

static kvk_status check_type(const kvg_cursor *cursor, uint32_t type)
{
    if (type >= sizeof types / sizeof *types)
        return FAIL(KVK_INVALID,
                    "it is damaged: a value before byte %" PRIu64 " has the unknown type %" PRIu32,
                    cursor->at, type);
    return KVK_OK;
}

static kvk_status skip(kvg_cursor *cursor, uint64_t count, uint64_t each)
{
    TRY(check_left(cursor, count, each));
    cursor->at += count * each;
    return KVK_OK;
}

kvk_status kvg_take(kvg_cursor *cursor, void *out, size_t size)
{
    TRY(check_left(cursor, size, 1));
    if (cursor->at < cursor->buffered_at ||
        cursor->at + size > cursor->buffered_at + cursor->buffered) {
        size_t wanted =
            (size_t)min64(sizeof cursor->buffer, (int64_t)(cursor->input.size - cursor->at));
        TRY(kvf_input_read(&cursor->input, cursor->at, cursor->buffer, wanted));
        cursor->buffered_at = cursor->at;
        cursor->buffered = wanted;
    }
    memcpy(out, cursor->buffer + (cursor->at - cursor->buffered_at), size);
    cursor->at += size;
    return KVK_OK;
}

kvk_status kvg_take_start(kvg_cursor *cursor, uint64_t *tensor_count, uint64_t *key_count)
{
    char magic[4] = {0};
    uint32_t version = 0;
    cursor->at = 0;
    if (cursor->input.size >= sizeof magic)
        TRY(kvg_take(cursor, magic, sizeof magic));
    if (memcmp(magic, "GGUF", sizeof magic) != 0)
        return FAIL(KVK_INVALID, "it is not a GGUF file");
    TRY(kvg_take(cursor, &version, sizeof version));
    if (version != 2 && version != 3)
        return FAIL(KVK_UNSUPPORTED,
                    "it has GGUF version %" PRIu32 ", but kvkeep reads versions 2 and 3, in this "
                    "machine's byte order",
                    version);
    TRY(kvg_take(cursor, tensor_count, sizeof *tensor_count));
    return kvg_take(cursor, key_count, sizeof *key_count);
}

kvk_status kvg_take_text(kvg_cursor *cursor, char *text, size_t room)
{
    uint64_t length = 0;
    TRY(kvg_take(cursor, &length, sizeof length));
    size_t kept = length < room ? (size_t)length : room - 1;
    TRY(kvg_take(cursor, text, kept));
    text[kept] = '\0';
    return skip(cursor, length - kept, 1);
}

kvk_status kvg_take_number(kvg_cursor *cursor, uint32_t type, uint32_t *number)
{
    TRY(check_type(cursor, type));
    if (!types[type].whole)
        return FAIL(KVK_INVALID, "it is not an integer");
    uint8_t bytes[8] = {0};
    TRY(kvg_take(cursor, bytes, types[type].bytes));
    uint64_t value = 0;
    for (size_t i = 0; i < sizeof bytes; i++)
        value |= (uint64_t)bytes[i] << (8 * i);
    if (value > UINT32_MAX || (types[type].has_sign && bytes[types[type].bytes - 1] >= 0x80))
        return FAIL(KVK_INVALID, "it is out of range");
    *number = (uint32_t)value;
    return KVK_OK;
}

kvk_status kvg_skip_value(kvg_cursor *cursor, uint32_t type)
{
    uint64_t count = 1;
    if (type == KVG_ARRAY) {
        TRY(kvg_take(cursor, &type, sizeof type));
        TRY(kvg_take(cursor, &count, sizeof count));
    }
    TRY(check_type(cursor, type));
    if (type == KVG_ARRAY)
        return FAIL(KVK_INVALID, "it has an array of arrays, which llama.cpp does not read");
    if (type != KVG_STRING)
        return skip(cursor, count, types[type].bytes);
    TRY(check_left(cursor, count, sizeof(uint64_t)));
    for (char nothing[1]; count > 0; count--)
        TRY(kvg_take_text(cursor, nothing, sizeof nothing));
    return KVK_OK;
}
