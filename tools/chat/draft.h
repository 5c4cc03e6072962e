/* An answer that is being written: its exact tokens, and their text. */
#ifndef CHAT_DRAFT_H
#define CHAT_DRAFT_H

#include "transcript.h"

#include <llama.h>
#include <wchar.h>

/* Set `vocab` and leave the rest zero. */
typedef struct draft {
    const struct llama_vocab *vocab;
    llama_token *ids;
    size_t *ends; /* of the text, after each token */
    size_t count, capacity;
    size_t recorded; /* tokens that the transcript has */
    char *text;      /* whole UTF-8 characters; see draft_text() */
    size_t length, room;
    mbstate_t partial; /* a character whose other bytes are in the next token */
} draft;

/* Returns the text that this adds. Bytes that are not UTF-8, and NUL, become U+FFFD. */
const char *draft_add(draft *answer, llama_token id);

const char *draft_text(const draft *answer);

/* Gives the transcript what is new, as its unfinished answer. */
void draft_record(draft *answer, transcript *said);

/* The reverse, into an empty draft. False if the tokens are another vocabulary's. */
bool draft_recall(draft *answer, const transcript *said);

void draft_free(draft *answer);

#endif
