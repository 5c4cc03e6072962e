/* What another program's metadata says of the model. */
#ifndef KVF_FORMATS_SAFETENSORS_FOREIGN_H
#define KVF_FORMATS_SAFETENSORS_FOREIGN_H

#include "formats/file.h"
#include "formats/safetensors/safetensors.h"

/* Gives the model the entries whose keys begin with `prefix`, after the `count` of `fields` that it
 * has in any case. One that names an adapter becomes a field, so that the cache never passes for
 * that of the plain model. With `as_notes`, the others become notes, as far as they fit. */
kvk_status kvf_foreign_describe(kvk_file *file, const kvf_st_header *header, const char *prefix,
                                const kvk_field *fields, size_t count, bool as_notes);

#endif
