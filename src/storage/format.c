#include "storage/format.h"

#define BYTE_ORDER_MARK 0x01020304U

static const store_record blank = {"kvkeep\r\n", BYTE_ORDER_MARK, KVK_FORMAT_VERSION, {0}, 0};

const char *format_table_name(table which)
{
    static const char *const names[TABLE_COUNT] = {"heads", "index", "data", "prefixes"};
    return names[which];
}

store_record format_encode(const totals *sums)
{
    store_record record = blank;
    record.totals = *sums;
    record.checksum = hash_bytes(&record, offsetof(store_record, checksum));
    return record;
}

kvk_status format_fail_foreign(const char *path)
{
    return FAIL(KVK_NOT_A_STORE,
                "%s is not a kvkeep store: it holds another program's LMDB data; choose another "
                "directory",
                path);
}

kvk_status format_decode(slice value, const char *path, totals *sums)
{
    store_record record = {0};
    if (value.data)
        memcpy(&record, value.data, value.size < sizeof record ? value.size : sizeof record);
    if (memcmp(record.magic, blank.magic, sizeof record.magic) != 0)
        return format_fail_foreign(path);
    if (record.byte_order != BYTE_ORDER_MARK)
        return FAIL(KVK_UNSUPPORTED,
                    "%s was written in another byte order; export its sessions on the machine "
                    "that wrote it, and import them here",
                    path);
    if (record.version > KVK_FORMAT_VERSION)
        return FAIL(KVK_UNSUPPORTED,
                    "%s has format version %" PRIu32
                    ", but this kvkeep reads only up to version %d; upgrade kvkeep",
                    path, record.version, KVK_FORMAT_VERSION);
    size_t size = record.version == 1 ? offsetof(store_record, totals.margin)
                                      : offsetof(store_record, checksum);
    memset((uint8_t *)&record + size, 0, sizeof record - size);
    if (value.size != size + sizeof record.checksum ||
        load_u64(value.data + size) != hash_bytes(&record, size) || record.totals.revision < 0 ||
        record.totals.revision > MAX_REVISION)
        return FAIL_DAMAGED("the main record of %s", path);
    record.totals.unscrubbed_ends |= record.version == 1;
    *sums = record.totals;
    return KVK_OK;
}
