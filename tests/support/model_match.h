/* Prompts, and how much of one the model's sessions can offer, found by trying them all. A prompt
 * is written as a model session: its layout, position, salts and spans. */
#ifndef TESTS_MODEL_MATCH_H
#define TESTS_MODEL_MATCH_H

#include "support/model.h"

/* The longest reusable prefix of at most `limit` tokens. */
int64_t model_match(const model *expected, const model_session *words, int64_t limit);

typedef struct spelled_prompt {
    kvk_prompt prompt;
    int32_t ids[MODEL_POSITIONS];
    kvk_span spans[MODEL_POSITIONS];
} spelled_prompt;

/* The caller frees the result. */
spelled_prompt *prompt_spell(const model_session *words);

#endif
