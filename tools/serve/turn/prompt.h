/* The ids that the server will make of a request. They are a prediction: a wrong one costs time. */
#ifndef SERVE_TURN_PROMPT_H
#define SERVE_TURN_PROMPT_H

#include "serve/turn/model.h"

#define MOST_BOUNDARIES 6

/* With media, only those before the first. They are for free(). */
kvk_status prompt_predict(const model *served, const caller *who, const request *read, ids *prompt);

/* Where later prompts are likely to diverge from this one: ascending, past `held`, and short of its
 * end. It has itself diverged from an earlier one at `diverged`. Returns their number. */
size_t prompt_boundaries(const model *served, const caller *who, const request *read, ids prompt,
                         int64_t held, int64_t diverged, int64_t stops[MOST_BOUNDARIES]);

#endif
