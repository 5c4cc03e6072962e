/* Answers the transcript's last question, or finishes the answer, saving as it goes. */
#ifndef CHAT_ANSWER_H
#define CHAT_ANSWER_H

#include "chat.h"

#include <stdatomic.h>

/* Set it, also from a signal handler, to end the answer where it is. */
extern atomic_bool answer_stop;

/* Either may be NULL. */
typedef struct listener {
    void (*resumed)(const chat *talk);    /* before anything is computed */
    kvk_status (*text)(const char *text); /* the answer from its start, in whole characters */
} listener;

typedef struct answer_report {
    const char *ending; /* "end", "max_tokens", "interrupted" or "other_model" */
    int64_t reused;     /* tokens that needed no computing */
    int64_t computed;   /* the others before the first new one */
    int64_t recalled;   /* of the answer, from an earlier run */
    int64_t generated;
} answer_report;

/* The transcript's edits are stored first. Read the chat again after a failure. */
kvk_status answer_write(chat *talk, listener to, answer_report *report);

#endif
