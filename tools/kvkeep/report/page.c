#include "kvkeep/report/page.h"

#include "base/ranges.h"
#include "common/memory.h"
#include "common/text.h"
#include "kvkeep/embedded.h"
#include "kvkeep/progress.h"
#include "kvkeep/report/norms.h"
#include "kvkeep/show/listing.h"
#include "kvkeep/show/show.h"

#include <stdio.h>
#include <stdlib.h>

/* What `show` has beyond these would fill the page. */
enum {
    MAX_SPANS = 1000,
    MAX_FIELDS = 100,
    MAX_VALUE_BYTES = 400
};

enum {
    MAX_TEXT_BYTES = 8 << 20, /* about a million tokens */
    TEXT_BATCH = 1024
};

static const char DATA_MARK[] = "@DATA@";

kvk_status page_add_store(json_t *page, kvk_snapshot *snapshot)
{
    json_t *store = NULL;
    TRY(show_store_json(snapshot, &store));
    json_object_set_new(page, "store", store);
    listing found;
    kvk_status status = listing_gather(snapshot, &found);
    if (status == KVK_OK) {
        json_object_set_new(page, "sessions", listing_json(&found));
        if (listing_verdict(&found) != KVK_OK)
            json_object_set_new(page, "damage", text_json(kvk_error()));
    }
    listing_free(&found);
    return status;
}

static json_t *shortened(const json_t *value)
{
    const char *text = json_string_value(value);
    int length = text_fitting(text, MAX_VALUE_BYTES);
    return json_sprintf("%.*s%s", length, text, text[length] ? "..." : "");
}

/* Turns an object of strings into {"count", "first": [[key, value]]}. */
static void abridge(json_t *session, const char *name)
{
    json_t *fields = json_object_get(session, name), *first = json_array();
    for (void *at = json_object_iter(fields); at && json_array_size(first) < MAX_FIELDS;
         at = json_object_iter_next(fields, at))
        json_array_append_new(first, json_pack("[so]", json_object_iter_key(at),
                                               shortened(json_object_iter_value(at))));
    json_object_set_new(
        session, name,
        json_pack("{sI so}", "count", (json_int_t)json_object_size(fields), "first", first));
}

/* Runs of {"begin", "tokens"}, which leave out damaged ids. */
static kvk_status add_text(json_t *page, const kvk_session *session, const vocabulary *words)
{
    json_t *runs = json_array();
    json_object_set_new(page, "text", runs);
    size_t bytes = 0;
    for (kvk_range batch = {0}; session->has_ids && bytes < MAX_TEXT_BYTES &&
                                ranges_next_run(&session->history.kept, TEXT_BATCH, &batch);) {
        json_t *tokens = json_array();
        json_array_append_new(
            runs, json_pack("{sI so}", "begin", (json_int_t)batch.begin, "tokens", tokens));
        kvk_status status = token_texts(words, session, batch, tokens);
        if (status != KVK_DAMAGED)
            TRY(status);
        else if (!json_object_get(page, "damage"))
            json_object_set_new(page, "damage", text_json(kvk_error()));
        bytes += json_dumpb(tokens, NULL, 0, JSON_COMPACT | JSON_ENSURE_ASCII);
    }
    return KVK_OK;
}

kvk_status page_add_session(json_t *page, kvk_snapshot *snapshot, const char *name,
                            const vocabulary *words)
{
    description about;
    TRY(show_describe(snapshot, name, &about));
    json_object_set_new(page, "span_count", json_integer((json_int_t)about.span_count));
    about.span_count = about.span_count < MAX_SPANS ? about.span_count : MAX_SPANS;
    json_t *session = show_json(&about);
    json_object_set_new(page, "session", session);
    abridge(session, "model_fields");
    abridge(session, "model_notes");
    abridge(session, "metadata");
    progress_begin("reading");
    TRY(progress_end(norms_add(page, about.session)));
    return words ? add_text(page, about.session, words) : KVK_OK;
}

/* Without a <, no text can end the script element or open a comment in it. */
static int write_inert(const char *bytes, size_t count, void *stream)
{
    for (size_t i = 0; i < count; i++) {
        if (bytes[i] == '<')
            fputs("\\u003c", stream);
        else
            fputc(bytes[i], stream);
    }
    return 0;
}

char *page_render(const json_t *page, size_t *size)
{
    char *text = NULL;
    FILE *stream = must(open_memstream(&text, size));
    const char *frame = (const char *)embedded_report, *mark = strstr(frame, DATA_MARK);
    fwrite(frame, 1, (size_t)(mark - frame), stream);
    json_dump_callback(page, write_inert, stream, JSON_COMPACT | JSON_ENSURE_ASCII);
    fputs(mark + strlen(DATA_MARK), stream);
    bool complete = !ferror(stream);
    return must(fclose(stream) == 0 && complete ? text : NULL);
}
