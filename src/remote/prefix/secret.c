/* Probes are alike only within a tolerance, and a prompt may give no layout, so neither can be part
 * of a key. Models that differ only in those take the numbers 0, 1, 2 and so on. */
#include "remote/prefix/prefix.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_VARIANTS = 16
};

kvk_status kvr_model_hash(const kvk_model *model, const char *scope, int number, kvr_hash *hash)
{
    json_t *fields = json_object();
    int failures = 0;
    for (size_t i = 0; i < model->field_count; i++)
        failures |=
            json_object_set_new(fields, model->fields[i].key, json_string(model->fields[i].value));
    json_t *all = json_pack("[sosi]", model->name, fields, scope, number);
    char *text = all && !failures ? json_dumps(all, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    json_decref(all);
    kvk_status status = text ? kvr_hash_of(text, strlen(text), hash) : FAIL_MEMORY();
    free(text);
    return status;
}

/* Of several that race, the first stays. */
static kvk_status create_secret(const kvr_call *call, const kvk_prompt *prompt, const char *key)
{
    kvr_manifest empty = {.head = {.name = "",
                                   .scope = "",
                                   .model = *prompt->model,
                                   .layout = *prompt->layout,
                                   .inexact_from = KVK_UNSET,
                                   .max_checkpoints = KVK_DEFAULT_CHECKPOINTS}};
    char *text = NULL;
    kvr_request put = {.method = KVR_PUT, .key = key, .if_absent = true};
    kvk_status status = kvr_hash_random(&empty.lineage);
    if (status == KVK_OK)
        status = kvr_streams_make(&empty, 0, 0);
    if (status == KVK_OK)
        status = kvr_manifest_write(&empty, &text, &put.body_size);
    put.body = text;
    if (status == KVK_OK)
        status = kvr_send(call, put, &(kvr_response){0});
    free(text);
    kvr_manifest_free(&empty);
    return status;
}

/* One that is unreadable is passed over, like another model's. */
static kvk_status get_secret(const kvr_call *call, const kvk_prompt *prompt, const char *key,
                             kvr_published *secret)
{
    kvr_published_free(secret);
    kvr_request get = {.method = KVR_GET, .key = key, .room = KVK_MAX_MANIFEST};
    kvk_status status = kvr_send(call, get, &secret->response);
    if (status == KVK_OK && !secret->response.missing) {
        status = kvr_manifest_read(secret->response.body, secret->response.size, &secret->manifest);
        if (status == KVK_OK)
            status = kvr_fits(&secret->manifest.head, prompt, &secret->readable);
    }
    return status == KVK_DAMAGED || status == KVK_UNSUPPORTED ? KVK_OK : status;
}

kvk_status kvr_secret_get(const kvr_call *call, const kvk_prompt *prompt, bool create,
                          kvr_published *secret)
{
    for (int number = 0; number < MAX_VARIANTS; number++) {
        kvr_hash hash;
        kvr_key key;
        TRY(kvr_model_hash(prompt->model, prompt->scope, number, &hash));
        (void)snprintf(key.text, sizeof key.text, "secrets/%s", kvr_hex_of(&hash).text);
        TRY(get_secret(call, prompt, key.text, secret));
        if (secret->response.missing && create) {
            TRY(create_secret(call, prompt, key.text));
            TRY(get_secret(call, prompt, key.text, secret));
        }
        if (secret->readable || (secret->response.missing && !create))
            return KVK_OK;
    }
    if (!create)
        return KVK_OK;
    return FAIL(KVK_LIMIT,
                "the remote has %d other layouts or probes for this model and scope; give the "
                "model a field that tells them apart",
                MAX_VARIANTS);
}
