/* Safetensors files. An input that begins with '{' is a header, a zero byte and the data, and gets
 * the right length in front, so that its header can grow. Any other is the file itself. */
#include "sample.h"

#include "support/files.h"

#include <kvkeep_formats.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CACHE "cache.safetensors"
#define AGAIN "again.safetensors"

static size_t sample_size;

static void write_cache(input rest)
{
    FILE *file = fopen(CACHE, "wb");
    require(file);
    if (rest.size > 0 && rest.data[0] == '{') {
        input header = take_bytes(&rest, strnlen((const char *)rest.data, rest.size));
        uint64_t length = header.size;
        fwrite(&length, sizeof length, 1, file);
        fwrite(header.data, 1, header.size, file);
        take_bytes(&rest, 1);
    }
    fwrite(rest.data, 1, rest.size, file);
    require(fclose(file) == 0);
}

static kvk_status export_to(kvk_store *handle, const char *name, const char *path)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    require_ok(kvk_snapshot_begin(handle, NULL, &snapshot));
    require_ok(kvk_find(snapshot, name, &session));
    kvk_status status = kvk_export(session, path, NULL);
    kvk_snapshot_end(snapshot);
    return status;
}

/* What went in must come out as a file that adds nothing to it. */
static void check_round_trip(kvk_store *handle, const char *name, kvk_change first)
{
    kvk_file *file = NULL;
    kvk_change second;
    kvk_import_options options = kvk_import_options_init();
    options.replace = true;
    require_ok(export_to(handle, name, AGAIN));
    require_ok(kvk_file_open(AGAIN, &file));
    require_ok(kvk_import(handle, name, file, &options, &second));
    require(second.position == first.position && second.seq_len == first.seq_len);
    kvk_file_close(file);
}

bool fuzz_input(const uint8_t *data, size_t size)
{
    kvk_file *file = NULL;
    write_cache((input){data, size});
    if (kvk_file_open(CACHE, &file) != KVK_OK) {
        require(!file && *kvk_error());
        return false;
    }
    kvk_store *handle = NULL;
    kvk_change change;
    close(sample_restore(sample_size));
    require_ok(sample_open(KVK_WRITE, &handle));
    bool imported = kvk_import(handle, "new", file, NULL, &change) == KVK_OK;
    if (imported)
        check_round_trip(handle, "new", change);
    /* These may be extended. */
    kvk_import(handle, "rich", file, NULL, NULL);
    kvk_import(handle, "rewound", file, NULL, NULL);
    require_ok(kvk_verify(handle, NULL));
    kvk_close(handle);
    kvk_file_close(file);
    return imported;
}

static void seed_export(kvk_store *handle, const char *name)
{
    size_t size = 0;
    uint64_t length = 0;
    require_ok(export_to(handle, name, CACHE));
    uint8_t *bytes = read_file(CACHE, &size);
    add_seed(bytes, size);
    memcpy(&length, bytes, sizeof length);
    memmove(bytes + sizeof length - 1, bytes + sizeof length, length);
    bytes[sizeof length - 1 + length] = 0;
    add_seed(bytes + sizeof length - 1, size - (sizeof length - 1));
    free(bytes);
}

void fuzz_prepare(void)
{
    static const char foreign[] =
        "{\"layers.0.keys\":{\"dtype\":\"F16\",\"shape\":[1,1,2,2],\"data_offsets\":[0,8]},"
        "\"layers.0.values\":{\"dtype\":\"U8\",\"shape\":[1,2,1],\"data_offsets\":[8,10]},"
        "\"tokens\":{\"dtype\":\"I64\",\"shape\":[2],\"data_offsets\":[10,26]}}"
        "\0keyskeysvv\1\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0";
    add_seed(foreign, sizeof foreign - 1);
    sample_size = sample_make().size;
    kvk_store *handle = NULL;
    require_ok(sample_open(KVK_INSPECT, &handle));
    seed_export(handle, "rich");
    seed_export(handle, "bulk");
    seed_export(handle, "rewound");
    kvk_close(handle);
}
