/* Following a sequence, which its owner may change between our calls. */
#ifndef KVL_SEQUENCE_H
#define KVL_SEQUENCE_H

#include "llama/adapter.h"

/* Checks the id, and brings the position and what is checked up to date. */
kvk_status kvl_sequence_find(kvk_llama *llama, llama_seq_id id, kvl_sequence **found);

/* Forgets all that was known of it. */
void kvl_sequence_reset(kvl_sequence *sequence);

/* Removes it from llama.cpp too. */
void kvl_sequence_empty(const kvk_llama *llama, kvl_sequence *sequence);

/* One that is empty, or -1. */
llama_seq_id kvl_empty_sequence(const kvk_llama *llama);

/* Whether all others are empty. */
bool kvl_is_alone(const kvk_llama *llama, llama_seq_id id);

static inline bool kvl_may_share_cells(const kvk_llama *llama, llama_seq_id id)
{
    return kvl_is_unified(llama) && !kvl_is_alone(llama, id);
}

/* Checks that its owner has not taken back what was saved or evicted from. */
kvk_status kvl_sequence_check(const kvl_sequence *sequence);

/* Copies a caller's prompt, which may be of an earlier release, and checks it. */
kvk_status kvl_prompt_take(const kvk_llama_prompt *given, kvk_llama_prompt *prompt);

/* The first `count` tokens of a prompt, as the store wants them. */
kvk_prompt kvl_prompt_for_store(const kvk_llama *llama, const kvk_llama_prompt *prompt,
                                int64_t count);

/* Checks that the prompt begins with the sequence's tokens, and makes room to remember its ids. */
kvk_status kvl_sequence_follows(kvl_sequence *sequence, const kvk_llama_prompt *prompt);

/* Remembers the ids up to the position, of a prompt that kvl_sequence_follows() has accepted. */
void kvl_sequence_learn(kvl_sequence *sequence, const kvk_llama_prompt *prompt);

void kvl_sequence_mark_inexact(kvl_sequence *sequence, int64_t position);

/* The positions that one of the form's attention sections stores, from `begin` on. */
kvk_ranges kvl_section_needs(const kvk_llama *llama, const kvl_sequence *sequence, size_t section,
                             int64_t begin);

/* The first position that the next token sees in the sliding layers. llama.cpp may have dropped
 * the window's cells before it. */
static inline int64_t kvl_first_seen(const kvk_llama *llama, const kvl_sequence *sequence)
{
    return llama->chunked ? sequence->position - sequence->position % (llama->window + 1)
                          : sequence->position - llama->window;
}

static inline int64_t kvl_held(const kvl_sequence *sequence)
{
    return sequence->position - range_size(sequence->gap);
}

/* From the prompt's positions to llama.cpp's, and back. */
static inline llama_pos kvl_cell_position(const kvl_sequence *sequence, int64_t position)
{
    return (llama_pos)(position < sequence->gap.end ? position : position - sequence->shift);
}

static inline int64_t kvl_prompt_position(const kvl_sequence *sequence, llama_pos cell)
{
    return cell < sequence->gap.begin ? cell : cell + sequence->shift;
}

/* The cells' coordinates for some positions. All `width` of a text token's are equal. */
void kvl_fill_coords(const kvl_sequence *sequence, kvk_range positions, size_t width,
                     int32_t *coords);

#endif
