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

static kvk_status export_to(kvk_store *handle, const char *name, const char *path,
                            kvk_format format)
{
    kvk_export_options options = kvk_export_options_init();
    options.format = format;
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    require_ok(kvk_snapshot_begin(handle, NULL, &snapshot));
    require_ok(kvk_find(snapshot, name, &session));
    kvk_status status = kvk_export(session, path, &options);
    kvk_snapshot_end(snapshot);
    return status;
}

/* What went in must come out as a file that adds nothing to it. */
static void check_reimport(kvk_store *handle, const char *name, kvk_change first)
{
    kvk_file *file = NULL;
    kvk_change second;
    kvk_import_options options = kvk_import_options_init();
    options.replace = true;
    require_ok(kvk_file_open(AGAIN, &file));
    require_ok(kvk_import(handle, name, file, &options, &second));
    require(second.position == first.position && second.seq_len == first.seq_len);
    kvk_file_close(file);
}

static void check_round_trip(kvk_store *handle, const char *name, kvk_change first)
{
    require_ok(export_to(handle, name, AGAIN, KVK_FORMAT_SAFETENSORS));
    check_reimport(handle, name, first);
    export_to(handle, name, AGAIN, KVK_FORMAT_NPY);
    if (export_to(handle, name, AGAIN, KVK_FORMAT_MLX) != KVK_OK)
        return;
    kvk_file *file = NULL;
    require_ok(kvk_file_open(AGAIN, &file));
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
    require_ok(export_to(handle, name, CACHE, KVK_FORMAT_SAFETENSORS));
    uint8_t *bytes = read_file(CACHE, &size);
    add_seed(bytes, size);
    memcpy(&length, bytes, sizeof length);
    /* With checksums, no changed input would get past them. */
    char *key = memmem(bytes, size, "kvkeep_checksums", strlen("kvkeep_checksums"));
    require(key);
    *key = '_';
    memmove(bytes + sizeof length - 1, bytes + sizeof length, length);
    bytes[sizeof length - 1 + length] = 0;
    add_seed(bytes + sizeof length - 1, size - (sizeof length - 1));
    free(bytes);
}

#define TENSOR(name, dtype, shape, offsets)                                                        \
    ",\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

/* clang-format off */
static const char older_mlx[] =
    "{\"__metadata__\":{\"0.0\":\"\",\"0.1.0\":\"1\",\"0.1.1\":\"3\",\"0.1.2\":\"4\","
    "\"0.1.3\":\"2\",\"0.2\":\"\",\"0.3.0\":\"4\",\"0.3.1\":\"4\",\"0.3.2\":\"8\","
    "\"1.model\":\"m\",\"2.0\":\"KVCache\",\"2.1\":\"RotatingKVCache\",\"2.2\":\"ArraysCache\","
    "\"2.3\":\"QuantizedKVCache\"}"
    TENSOR("0.0", "F16", "1,1,4,1", "0,8")
    TENSOR("0.1", "F16", "1,1,4,1", "8,16")
    TENSOR("1.0", "F16", "1,2,3,1", "16,28")
    TENSOR("1.1", "F16", "1,1,3,1", "28,34")
    TENSOR("2.0", "F16", "1,3", "34,40")
    TENSOR("3.0.0", "U32", "1,1,4,1", "40,56")
    TENSOR("3.0.1", "F16", "1,1,4,1", "56,64")
    TENSOR("3.0.2", "F16", "1,1,4,1", "64,72")
    TENSOR("3.1.0", "U32", "1,1,4,1", "72,88")
    TENSOR("3.1.1", "F16", "1,1,4,1", "88,96")
    TENSOR("3.1.2", "F16", "1,1,4,1", "96,104")
    "}\0" "keyskeysvalsvalsring of keysvaluesarrays"
    "four packed keysscalesssbiasesss" "four packed valsscalesssbiasesss";

static const char newer_mlx[] =
    "{\"__metadata__\":{\"0.model\":\"m\",\"1.0\":\"RotatingKVCache\",\"1.1\":\"KVCache\","
    "\"1.2\":\"ArraysCache\",\"2.0\":\"\"}"
    TENSOR("0.0", "F16", "1,1,3,1", "0,6")
    TENSOR("0.1", "F16", "1,1,3,1", "6,12")
    TENSOR("0.2", "I32", "", "12,16")
    TENSOR("0.3", "I32", "", "16,20")
    TENSOR("0.4", "I32", "", "20,24")
    TENSOR("0.5", "I32", "", "24,28")
    TENSOR("1.0", "F16", "1,1,5,1", "28,38")
    TENSOR("1.1", "F16", "1,1,5,1", "38,48")
    TENSOR("1.2", "I32", "", "48,52")
    TENSOR("2.0.0", "F16", "1,3", "52,58")
    TENSOR("2.1", "F32", "0", "58,58")
    TENSOR("2.2", "F32", "0", "58,58")
    "}\0" "keysssvalues" "\4\0\0\0\0\0\0\0\2\0\0\0\3\0\0\0" "keyskeys..valsvals.." "\4\0\0\0" "arrays";

static const char listed_mlx[] =
    "{\"__metadata__\":{\"0.0.0.0\":\"ArraysCache\",\"0.0.0.1\":\"KVCache\",\"0.0.1.0\":\"\","
    "\"0.0.1.1\":\"\",\"0.1.0\":\"2\",\"0.1.1\":\"1\",\"1.lora\":\"\\u0000\\ud83d\\ude00\","
    "\"0.2.0\":\"2\",\"0.2.1\":\"MambaCache\",\"0.2.2\":\"1\",\"0.2.3\":\"2\",\"0.2.4\":\"2\","
    "\"0.2.5\":\"1\",\"0.2.6\":\"KVCache\",\"0.2.7\":\"2\",\"0.2.8\":\"1\",\"0.2.9\":\"\","
    "\"2.0\":\"CacheList\",\"2.1\":\"ChunkedKVCache\",\"2.2\":\"CacheList\",\"2.3\":\"BatchKVCache\"}"
    TENSOR("0.0.0", "F16", "1,3", "0,6")
    TENSOR("0.1.0", "F16", "1,1,3,1", "6,12")
    TENSOR("0.1.1", "F32", "1,1,3,0", "12,12")
    TENSOR("1.0", "F16", "1,1,3,1", "12,18")
    TENSOR("1.1", "F16", "1,1,3,1", "18,24")
    TENSOR("2.0", "F16", "1,3", "24,30")
    TENSOR("2.1", "F16", "1,1,3,1", "30,36")
    TENSOR("2.2", "F16", "1,1,3,1", "36,42")
    TENSOR("3.0", "F16", "1,1,4,1", "42,50")
    TENSOR("3.1", "F16", "1,1,4,1", "50,58")
    TENSOR("3.2", "I32", "1", "58,62")
    TENSOR("3.3", "I32", "1", "62,66")
    "}\0" "arrayskeysss" "keysssvalues" "arrayskeysssvalues" "..keysss..values" "\3\0\0\0\1\0\0\0";

static const char newer_listed_mlx[] =
    "{\"__metadata__\":{\"1.0\":\"CacheList\",\"2.0\":\"\"}"
    TENSOR("0.0.0.0", "F16", "1,1,3,1", "0,6")
    TENSOR("0.0.0.1", "F16", "1,1,3,1", "6,12")
    TENSOR("0.0.0.2", "I32", "", "12,16")
    TENSOR("0.0.1", "I32", "7", "16,44")
    "}\0" "keysssvalues" "\3\0\0\0" "K\0\0\0V\0\0\0C\0\0\0a\0\0\0c\0\0\0h\0\0\0e\0\0\0";
/* clang-format on */

static void seed_mlx(const char *seed, size_t size)
{
    kvk_file *file = NULL;
    write_cache((input){(const uint8_t *)seed, size});
    require_ok(kvk_file_open(CACHE, &file));
    kvk_file_close(file);
    add_seed(seed, size);
}

void fuzz_prepare(void)
{
    static const char foreign[] =
        "{\"layers.0.keys\":{\"dtype\":\"F16\",\"shape\":[1,1,2,2],\"data_offsets\":[0,8]},"
        "\"layers.0.values\":{\"dtype\":\"U8\",\"shape\":[1,2,1],\"data_offsets\":[8,10]},"
        "\"tokens\":{\"dtype\":\"I64\",\"shape\":[2],\"data_offsets\":[10,26]}}"
        "\0keyskeysvv\1\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0";
    add_seed(foreign, sizeof foreign - 1);
    seed_mlx(older_mlx, sizeof older_mlx - 1);
    seed_mlx(newer_mlx, sizeof newer_mlx - 1);
    seed_mlx(listed_mlx, sizeof listed_mlx - 1);
    seed_mlx(newer_listed_mlx, sizeof newer_listed_mlx - 1);
    sample_size = sample_make().size;
    kvk_store *handle = NULL;
    require_ok(sample_open(KVK_INSPECT, &handle));
    seed_export(handle, "rich");
    seed_export(handle, "bulk");
    seed_export(handle, "rewound");
    kvk_close(handle);
}
