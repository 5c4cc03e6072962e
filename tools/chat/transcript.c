#include "transcript.h"

#include "common/command.h"
#include "common/human.h"
#include "common/memory.h"

#include <stdio.h>
#include <stdlib.h>

static const char PREFIX[] = "chat.";
static const char FORMAT_KEY[] = "chat.format";
static const char SYSTEM_KEY[] = "chat.system";
static const char FORMAT[] = "1";

/* Five digits keep all the keys that a session can have in order. */
static phrase message_key(size_t index)
{
    phrase key = {""};
    phrase_add(&key, "%s%05zu.%s", PREFIX, index, transcript_role(index));
    return key;
}

static phrase part_key(size_t index)
{
    phrase key = {""};
    phrase_add(&key, "%sunfinished.%05zu", PREFIX, index);
    return key;
}

void transcript_init(transcript *empty)
{
    *empty = (transcript){
        .messages = json_array(),
        .parts = json_array(),
        .edits = json_pack("{ss}", FORMAT_KEY, FORMAT),
    };
}

void transcript_free(transcript *said)
{
    json_decref(said->system);
    json_decref(said->messages);
    json_decref(said->parts);
    json_decref(said->edits);
    *said = (transcript){0};
}

static bool read_part(transcript *said, const char *value)
{
    json_t *part = json_loads(value, 0, NULL);
    bool sound = json_is_array(json_object_get(part, "ids")) &&
                 json_is_string(json_object_get(part, "text"));
    return json_array_append_new(said->parts, part) == 0 && sound && transcript_awaits_answer(said);
}

static bool read_field(transcript *said, const kvk_field *field)
{
    if (strcmp(field->key, message_key(transcript_count(said)).text) == 0)
        return json_array_append_new(said->messages, json_string(field->value)) == 0;
    if (strcmp(field->key, part_key(json_array_size(said->parts)).text) == 0)
        return read_part(said, field->value);
    if (strcmp(field->key, SYSTEM_KEY) == 0)
        return (said->system = json_string(field->value)) != NULL;
    return strcmp(field->key, FORMAT_KEY) == 0 || strncmp(field->key, PREFIX, strlen(PREFIX)) != 0;
}

static kvk_status check_format(const char *name, const kvk_field *fields, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(fields[i].key, FORMAT_KEY) != 0)
            continue;
        if (strcmp(fields[i].value, FORMAT) == 0)
            return KVK_OK;
        return kvk_fail(KVK_UNSUPPORTED, "session \"%s\" needs a newer kvkeep-chat", name);
    }
    return kvk_fail(KVK_CONFLICT,
                    "session \"%s\" is not a chat's, and is left as it is; choose another name",
                    name);
}

kvk_status transcript_read(transcript *said, const kvk_session *session)
{
    const kvk_field *fields = NULL;
    size_t count = 0;
    TRY(kvk_read_metadata(session, &fields, &count));
    TRY(check_format(session->name, fields, count));
    for (size_t i = 0; i < count; i++)
        if (!read_field(said, &fields[i]))
            return kvk_fail(KVK_INVALID,
                            "the transcript of session \"%s\" is broken at the key \"%s\"; "
                            "'kvkeep show' prints what is left, or choose another name",
                            session->name, fields[i].key);
    json_object_clear(said->edits);
    return KVK_OK;
}

size_t transcript_count(const transcript *said)
{
    return json_array_size(said->messages);
}

const char *transcript_text(const transcript *said, size_t index)
{
    return json_string_value(json_array_get(said->messages, index));
}

const char *transcript_role(size_t index)
{
    return index % 2 ? "assistant" : "user";
}

bool transcript_awaits_answer(const transcript *said)
{
    return transcript_count(said) % 2 == 1;
}

char *transcript_unfinished(const transcript *said)
{
    char *text = NULL;
    size_t length = 0;
    FILE *joined = must(open_memstream(&text, &length));
    for (size_t i = 0; i < json_array_size(said->parts); i++)
        fputs(json_string_value(json_object_get(json_array_get(said->parts, i), "text")), joined);
    return must(fclose(joined) == 0 ? text : NULL);
}

void transcript_set_system(transcript *said, const char *text)
{
    json_decref(said->system);
    said->system = *text ? json_string(text) : NULL;
    json_object_set(said->edits, SYSTEM_KEY, said->system ? said->system : json_null());
}

static void drop_parts(transcript *said)
{
    for (size_t i = 0; i < json_array_size(said->parts); i++)
        json_object_set(said->edits, part_key(i).text, json_null());
    json_array_clear(said->parts);
}

void transcript_add(transcript *said, const char *text)
{
    json_t *message = must(json_string(text));
    drop_parts(said);
    json_object_set(said->edits, message_key(transcript_count(said)).text, message);
    json_array_append_new(said->messages, message);
}

void transcript_cut(transcript *said, size_t count)
{
    drop_parts(said);
    for (size_t i = transcript_count(said); i-- > count;) {
        json_object_set(said->edits, message_key(i).text, json_null());
        json_array_remove(said->messages, i);
    }
}

void transcript_set_part(transcript *said, size_t index, json_t *part)
{
    char *value = must(json_dumps(part, JSON_COMPACT));
    json_object_set_new(said->edits, part_key(index).text, json_string(value));
    free(value);
    json_array_remove(said->parts, index);
    json_array_append_new(said->parts, part);
}

kvk_field *transcript_edits(const transcript *said, size_t *count)
{
    kvk_field *fields = must(calloc(json_object_size(said->edits) + 1, sizeof *fields));
    *count = 0;
    for (void *at = json_object_iter(said->edits); at; at = json_object_iter_next(said->edits, at))
        fields[(*count)++] =
            (kvk_field){json_object_iter_key(at), json_string_value(json_object_iter_value(at))};
    return fields;
}
