/* A conversation: its transcript, its session in the store, and its sequence in the engine. */
#ifndef CHAT_CHAT_H
#define CHAT_CHAT_H

#include "engine.h"
#include "transcript.h"

#define DEFAULT_SAVE_MS 500

typedef struct resumption {
    int64_t tokens;
    double seconds;
    const char *passed_over; /* why a stored cache was not taken, or NULL; the adapter's */
} resumption;

/* Set the fields down to `save_ms`, leave the rest zero, and call chat_read(). */
typedef struct chat {
    kvk_store *store;
    engine *engine; /* NULL is enough to read, undo and fork */
    const char *chat_template;
    int64_t max_tokens;
    int64_t save_ms; /* between saves within an answer */

    char name[KVK_MAX_NAME + 1];
    transcript said;
    int64_t revision; /* that the transcript was read or written at; 0 if there is no session */
    bool has_cache;   /* when it was read */
    bool other_model; /* the stored cache is of no use to this engine */
    llama_token *ids; /* of the prompt in hand */
    int64_t count, capacity;
    int64_t decoded;     /* how many of them the sequence has */
    resumption resumed;  /* the latest */
    double save_seconds; /* in all */
} chat;

double chat_clock(void);

/* Turns to a session, which need not exist yet. After a failure the chat is as it was. */
kvk_status chat_read(chat *talk, const char *name);
void chat_close(chat *talk);

/* Stores the transcript's edits. Like a save, it fails if somebody else has changed the session.
 * Read the chat again after a failure. */
kvk_status chat_commit(chat *talk);

/* Stores the edits together with what the sequence has gained. */
kvk_status chat_save(chat *talk, const kvk_llama_prompt *prompt, kvk_llama_moment moment);

/* Returns `status`, adding the way out to a message about damage. */
kvk_status chat_explain(const chat *talk, kvk_status status);

/* Makes a pinned copy of the session, and turns to it. */
kvk_status chat_fork(chat *talk, const char *name);

#endif
