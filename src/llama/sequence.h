/* Following a sequence, which its owner may change between our calls. */
#ifndef KVL_SEQUENCE_H
#define KVL_SEQUENCE_H

#include "llama/adapter.h"

/* Checks the id, and brings the position and what is checked up to date. */
kvk_status kvl_sequence_find(kvk_llama *llama, llama_seq_id id, kvl_sequence **found);

/* Forgets all that was known of it. */
void kvl_sequence_reset(kvl_sequence *of);

/* Removes it from llama.cpp too. */
void kvl_sequence_empty(const kvk_llama *llama, kvl_sequence *of);

/* One that is empty, or -1. */
llama_seq_id kvl_empty_sequence(const kvk_llama *llama);

/* Whether all others are empty. */
bool kvl_is_alone(const kvk_llama *llama, llama_seq_id id);

static inline bool kvl_may_share_cells(const kvk_llama *llama, llama_seq_id id)
{
    return kvl_is_unified(llama) && !kvl_is_alone(llama, id);
}

/* Checks that its owner has not taken back what was saved or evicted from. */
kvk_status kvl_sequence_check(const kvl_sequence *of);

/* Copies a caller's prompt, which may be of an earlier release, and checks it. */
kvk_status kvl_prompt_take(const kvk_llama_prompt *given, kvk_llama_prompt *prompt);

/* The first `count` tokens of a prompt, as the store wants them. */
kvk_prompt kvl_prompt_for_store(const kvk_llama *llama, const kvk_llama_prompt *prompt,
                                int64_t count);

/* Checks that the prompt begins with the sequence's tokens, and makes room to remember its ids. */
kvk_status kvl_sequence_follows(kvl_sequence *of, const kvk_llama_prompt *prompt);

/* Remembers the ids up to the position, of a prompt that kvl_sequence_follows() has accepted. */
void kvl_sequence_learn(kvl_sequence *of, const kvk_llama_prompt *prompt);

void kvl_sequence_mark_inexact(kvl_sequence *of, int64_t position);

/* The positions that one of the form's attention sections must have, from `begin` on. */
kvk_ranges kvl_section_needs(const kvk_llama *llama, const kvl_sequence *of, size_t section,
                             int64_t begin);

/* The first position that the next token sees in the sliding layers. llama.cpp may have dropped
 * the window's cells before it. */
static inline int64_t kvl_first_seen(const kvk_llama *llama, const kvl_sequence *of)
{
    return llama->chunked ? of->position - of->position % (llama->window + 1)
                          : of->position - llama->window;
}

static inline int64_t kvl_held(const kvl_sequence *of)
{
    return of->position - range_size(of->gap);
}

/* From the prompt's positions to llama.cpp's, and back. */
static inline llama_pos kvl_cell_position(const kvl_sequence *of, int64_t position)
{
    return (llama_pos)(position < of->gap.end ? position : position - of->shift);
}

static inline int64_t kvl_prompt_position(const kvl_sequence *of, llama_pos cell)
{
    return cell < of->gap.begin ? cell : cell + of->shift;
}

/* The cells' coordinates for some positions. All `width` of a text token's are equal. */
void kvl_fill_coords(const kvl_sequence *of, kvk_range positions, size_t width, int32_t *coords);

#endif
