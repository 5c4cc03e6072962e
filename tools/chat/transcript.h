/* What was said, as a session's metadata has it:
 *
 *   chat.format                              1
 *   chat.system                              the system prompt
 *   chat.00000.user, chat.00001.assistant    the messages
 *   chat.unfinished.00000                    an unfinished answer, 128 tokens to a key */
#ifndef CHAT_TRANSCRIPT_H
#define CHAT_TRANSCRIPT_H

#include <jansson.h>
#include <kvkeep.h>

typedef struct transcript {
    json_t *system;   /* a string, or NULL */
    json_t *messages; /* strings: a question, its answer, a question, ... */
    json_t *parts;    /* of an unfinished answer: {"ids": [...], "text": "..."} */
    json_t *edits;    /* that the store has yet to get: key to value, or to null */
} transcript;

void transcript_init(transcript *empty);
void transcript_free(transcript *said);

/* Fills an empty transcript. KVK_CONFLICT if the session is not a chat's. */
kvk_status transcript_read(transcript *said, const kvk_session *session);

size_t transcript_count(const transcript *said);
const char *transcript_text(const transcript *said, size_t index);
const char *transcript_role(size_t index);

/* Whether the last question has no finished answer. */
bool transcript_awaits_answer(const transcript *said);

/* The text of the unfinished answer, to be freed. */
char *transcript_unfinished(const transcript *said);

/* Texts are UTF-8. An empty system prompt is none. Adding and cutting drop the parts. */
void transcript_set_system(transcript *said, const char *text);
void transcript_add(transcript *said, const char *text);
void transcript_cut(transcript *said, size_t count);

/* Takes over `part`, which replaces the last one or follows it. */
void transcript_set_part(transcript *said, size_t index, json_t *part);

/* The edits, as an array to be freed. It lasts until the transcript changes. */
kvk_field *transcript_edits(const transcript *said, size_t *count);

#endif
