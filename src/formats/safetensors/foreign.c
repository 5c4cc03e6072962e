#include "formats/safetensors/foreign.h"

#include "formats/native/read.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

/* It keeps these apart from the keys that mean something to kvkeep. */
#define FOREIGN_PREFIX "file."

static bool has_word(const char *key, const char *word)
{
    for (const char *at = key; *at; at++) {
        bool begins = at == key || !isalpha((unsigned char)at[-1]) ||
                      (islower((unsigned char)at[-1]) && isupper((unsigned char)*at));
        if (begins && strncasecmp(at, word, strlen(word)) == 0)
            return true;
    }
    return false;
}

static bool names_adapter(const char *key, const kvf_st_entry *entry)
{
    static const char *const none[] = {"", "none", "null", "false", "[]", "{}"};
    for (size_t i = 0; !entry->too_long && i < sizeof none / sizeof *none; i++)
        if (strcasecmp(entry->value, none[i]) == 0)
            return false;
    /* Latent attention has the settings kv_lora_rank and q_lora_rank, and no adapter. */
    bool lora = has_word(key, "lora") && !strstr(key, "_lora_rank");
    return lora || has_word(key, "adapter") || has_word(key, "peft");
}

/* Cuts the text to `limit` bytes, between two characters. */
static kvk_status keep_start(kvk_file *file, const char *prefix, const char *text, size_t limit,
                             const char **copy)
{
    size_t length = strnlen(text, limit - strlen(prefix));
    while (((unsigned char)text[length] & 0xc0) == 0x80)
        length--;
    char *kept = NULL;
    ALLOC(&file->memory, kept, strlen(prefix) + length + 1);
    (void)snprintf(kept, strlen(prefix) + length + 1, "%s%s", prefix, text);
    *copy = kept;
    return KVK_OK;
}

static kvk_status keep_field(kvk_file *file, const char *key, const char *value, kvk_field *field)
{
    TRY(keep_start(file, FOREIGN_PREFIX, key, KVK_MAX_NAME, &field->key));
    return keep_start(file, "", value, KVK_MAX_MODEL_VALUE, &field->value);
}

static bool is_worth_a_note(const char *key, const kvf_st_entry *entry)
{
    return strcmp(key, "format") != 0 && strlen(FOREIGN_PREFIX) + strlen(key) <= KVK_MAX_NAME &&
           !entry->too_long && strlen(entry->value) <= KVK_MAX_MODEL_VALUE;
}

kvk_status kvf_foreign_describe(kvk_file *file, const kvf_st_header *header, const char *prefix,
                                const kvk_field *fields, size_t count, bool as_notes)
{
    kvk_field *all = NULL, *notes = NULL;
    size_t note_count = 0;
    ALLOC(&file->memory, all, KVK_MAX_MODEL_FIELDS);
    ALLOC(&file->memory, notes, KVK_MAX_MODEL_FIELDS);
    for (size_t i = 0; i < count; i++)
        all[i] = fields[i];
    for (size_t i = 0; i < header->entry_count; i++) {
        const kvf_st_entry *entry = &header->entries[i];
        if (!starts_with(entry->key, prefix))
            continue;
        const char *key = entry->key + strlen(prefix);
        bool adapter = names_adapter(key, entry);
        if (adapter && count < KVK_MAX_MODEL_FIELDS)
            TRY(keep_field(file, key, entry->value, &all[count++]));
        else if (as_notes && note_count < KVK_MAX_MODEL_FIELDS && is_worth_a_note(key, entry))
            TRY(keep_field(file, key, entry->value, &notes[note_count++]));
    }
    file->cache.model = (kvk_model){file->cache.model.name, all, count, notes, note_count};
    return KVK_OK;
}
