/* The chat's prompt in hand: made from the transcript, and brought into the engine. */
#ifndef CHAT_PROMPT_H
#define CHAT_PROMPT_H

#include "chat.h"

/* The transcript's tokens, up to the header of the answer if one is awaited. The result is for
 * kvk_llama_prompt_free(). */
kvk_status prompt_render(const chat *talk, kvk_llama_prompt **rendered);

/* Takes `rendered` and `count` more ids in hand. Unless the sequence holds a beginning of those,
 * it is resumed from the store. */
kvk_status prompt_resume(chat *talk, const kvk_llama_prompt *rendered, const llama_token *more,
                         size_t count);

void prompt_extend(chat *talk, const llama_token *ids, size_t count);

/* The first `count` tokens in hand, for the adapter. */
kvk_llama_prompt prompt_front(const chat *talk, const kvk_llama_prompt *rendered, int64_t count);

#endif
