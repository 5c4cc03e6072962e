/* Small JSON values. */
#ifndef KVF_JSON_H
#define KVF_JSON_H

#include "base/arguments.h"
#include "kvkeep_formats.h"

#include <jansson.h>

/* The most text to parse as an array or an object, whose tree can be 50 times as large. */
#define KVF_JSON_MAX_SMALL 8192

/* Parses the value at the start of `text`, with any further `flags` of Jansson's. The message is
 * the cause alone. */
kvk_status kvf_json_parse(const char *text, size_t size, size_t flags, json_t **value,
                          size_t *used);

/* Parses all of a small text. A message begins with `what`. */
kvk_status kvf_json_parse_small(const char *what, const char *text, json_t **value);

/* False unless `array` is at most `room` integers, none of them negative. */
bool kvf_json_sizes(const json_t *array, uint64_t *sizes, size_t room);

/* The reverse. NULL if memory runs out. */
json_t *kvf_json_of_sizes(const uint64_t *sizes, size_t count);

/* Takes over both, and returns the array; or NULL, if either is NULL or memory runs out. */
json_t *kvf_json_append(json_t *array, json_t *item);

#endif
