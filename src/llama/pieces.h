/* Loading a few MiB at a time. A piece stays in the processor's cache, where the buffer for a whole
 * state is zeroed by the kernel, written to memory and read back. */
#ifndef KVL_PIECES_H
#define KVL_PIECES_H

#include "llama/blob_read.h"

bool kvl_takes_pieces(const kvk_llama *llama);

/* Adds these positions to the sequence's cells. A failure may leave some of them. */
kvk_status kvl_give_pieces(const kvl_source *source, kvk_range positions);

#endif
