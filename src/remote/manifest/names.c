#include "remote/manifest/names.h"

kvk_status kvr_names_add(kvr_names *names, const kvr_hash *hash, size_t number, size_t *before)
{
    kvr_hex name = kvr_hex_of(hash);
    pthread_mutex_lock(&names->mutex);
    if (!names->numbers)
        names->numbers = json_object();
    *before = (size_t)json_integer_value(json_object_get(names->numbers, name.text));
    bool there = *before > 0 || json_object_set_new(names->numbers, name.text,
                                                    json_integer((json_int_t)number)) == 0;
    pthread_mutex_unlock(&names->mutex);
    return there ? KVK_OK : FAIL_MEMORY();
}

kvk_status kvr_names_add_all(kvr_names *names, const kvr_manifest *manifest)
{
    for (size_t i = 0, before = 0; i < manifest->stream_count; i++)
        for (size_t j = 0; j < manifest->streams[i].piece_count; j++)
            TRY(kvr_names_add(names, &manifest->streams[i].pieces[j].hash, 1, &before));
    return KVK_OK;
}

bool kvr_names_have(kvr_names *names, const kvr_hash *hash)
{
    pthread_mutex_lock(&names->mutex);
    bool there = json_object_get(names->numbers, kvr_hex_of(hash).text) != NULL;
    pthread_mutex_unlock(&names->mutex);
    return there;
}

void kvr_names_free(kvr_names *names)
{
    json_decref(names->numbers);
    pthread_mutex_destroy(&names->mutex);
}
