/* Prompts of pattern data, and an engine's side of resuming and saving them. */
#ifndef TESTS_TALK_H
#define TESTS_TALK_H

#include "support/fixture.h"

enum {
    TALK_TOKENS = 6000
};

extern const kvk_model talk_model;

typedef struct talk {
    kvk_prompt prompt;
    kvk_base base;
    kvk_reason reason; /* of the latest match or resume */
    char why[512];
    int32_t ids[TALK_TOKENS];
    uint32_t salts[TALK_TOKENS];
} talk;

/* All talks begin alike, with salt 0. It lasts until eight more have been made. */
talk *talk_new(const char *name, const kvk_layout *layout, int64_t count);

/* Gives it other tokens from `position` on. */
talk *talk_part(talk *of, int64_t position, uint32_t salt);

/* Both compare all that they are offered with the pattern, and return how many tokens it is.
 * Resuming also sets the base. */
int64_t talk_match(talk *of);
int64_t talk_resume(talk *of);

/* The update that saves the tokens after the base, with any state. */
kvk_update talk_rest(const talk *of);

/* Saves those tokens, after making the prompt `count` long. It must succeed. */
#define talk_save(of, count, flags) talk_save_at(HERE, (of), (count), (flags))
kvk_change talk_save_at(place at, talk *of, int64_t count, uint32_t flags);

/* What a session holds is the talk's. */
#define assert_talk(name, of) expect_talk(HERE, (name), (of))
void expect_talk(place at, const char *name, const talk *of);

/* A session's checkpoints, written as "10:label 20". */
#define assert_checkpoints(name, text) expect_checkpoints(HERE, (name), (text))
void expect_checkpoints(place at, const char *name, const char *text);

/* The names of all sessions, written as "a b c". */
#define assert_sessions(text) expect_sessions(HERE, (text))
void expect_sessions(place at, const char *text);

uint64_t shared_bytes_of(const char *name);
kvk_counters counters(void);

/* An update with no tokens. */
kvk_change set_flags(const char *name, uint32_t flags);

#endif
