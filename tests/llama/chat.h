/* A conversation of seeded tokens, and the adapter's calls on it. Assignment copies it. */
#ifndef TESTS_LLAMA_CHAT_H
#define TESTS_LLAMA_CHAT_H

#include "llama/cells.h"

typedef struct chat {
    const char *session, *scope;
    llama_seq_id sequence;
    uint32_t salt; /* chats with different ones say different tokens at every position */
    int64_t count;
    llama_token ids[2048];
    size_t checkpoint_count;
    int64_t checkpoints[64];
} chat;

chat chat_of(const char *session, int64_t tokens);
void chat_say(chat *talk, int64_t tokens);

/* Later prompts may part at the present end. */
void chat_mark(chat *talk);

/* Goes back to `count` tokens. What is said next is new. */
void chat_part(chat *talk, int64_t count);

/* A pointer to the chat's prompt, which lasts to the end of the block. */
#define prompt_of(talk) ((kvk_llama_prompt[]){chat_prompt(talk)})
kvk_llama_prompt chat_prompt(const chat *talk);

/* Calls that must succeed. decode() first says `tokens` more. */
#define decode(running, talk, tokens) decode_at(HERE, (running), (talk), (tokens))
#define save(running, talk) save_at(HERE, (running), (talk), KVK_LLAMA_TURN)
#define save_as(running, talk, moment) save_at(HERE, (running), (talk), (moment))
#define resume(running, talk) resume_at(HERE, (running), (talk), 0)

/* Resumes for the chat and the token that it will say next, so that all of it can be reused. */
#define resume_all(running, talk) resume_at(HERE, (running), (talk), 1)

logits decode_at(place at, const engine *running, chat *talk, int64_t tokens);
kvk_change save_at(place at, const engine *running, const chat *talk, kvk_llama_moment moment);
kvk_llama_reuse resume_at(place at, const engine *running, const chat *talk, int64_t more);

kvk_status try_save(const engine *running, const chat *talk);

/* Nothing of the chat is reused, and the reason has these words. */
#define assert_misses(running, talk, reason, words)                                                \
    expect_miss(HERE, (running), (talk), (reason), (words))
void expect_miss(place at, const engine *running, const chat *talk, kvk_reason reason,
                 const char *words);

/* Decodes `tokens` of a new chat in sequence 0, and saves it. */
chat chat_saved(const engine *running, const char *session, int64_t tokens);

/* The logits after the whole chat, from llama.cpp alone. It empties the engine. */
logits recompute(const engine *running, const chat *talk);

/* The engine reuses `reused` tokens of the chat and one more, and then has the right logits. */
#define assert_takes(running, talk, reused) expect_takes(HERE, (running), (talk), (reused))
void expect_takes(place at, const engine *running, const chat *talk, int64_t reused);

/* `restored` resumes all of the chat, has the cells of `original`, and goes on as that does. */
#define assert_resumes(restored, original, talk, tolerance)                                        \
    expect_resumes(HERE, (restored), (original), (talk), (tolerance))
void expect_resumes(place at, const engine *restored, const engine *original, chat *talk,
                    float tolerance);

#endif
