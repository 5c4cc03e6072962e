/* What computed a cache: checking, comparing and storing it. */
#ifndef KVK_CORE_MODEL_H
#define KVK_CORE_MODEL_H

#include "base/arena.h"
#include "core/bytes.h"

kvk_status model_check(const kvk_model *model);

/* The text of its probe, or NULL. */
const char *model_probe(const kvk_model *model);

/* KVK_WRONG_MODEL names the first difference. */
kvk_status model_compare(const kvk_model *held, const kvk_model *given);

void model_encode(const kvk_model *model, byte_writer *out);

/* Equal for equal models in one scope. Others differ but for chance. */
uint64_t model_identity(const kvk_model *model, const char *scope);

/* The result points into the reader's bytes. Malformed ones set in->failed. */
kvk_status model_decode(byte_reader *in, arena *memory, kvk_model *model);

#endif
