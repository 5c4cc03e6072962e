/* What the tool calls a model. A name such as "llama" says little without its source. */
#ifndef TOOL_SHOW_MODEL_LABEL_H
#define TOOL_SHOW_MODEL_LABEL_H

#include <kvkeep.h>

/* Its note of that name, or "". */
const char *model_source(const kvk_model *model);

/* "NAME (SOURCE)", or only the name, which is `unknown` if it has none. For free(). */
char *model_label(const kvk_model *model, const char *unknown);

/* Whether its name, its source or its label, as it is or as it is printed, `fits` the text. */
bool model_is_called(const kvk_model *model, const char *text,
                     bool (*fits)(const char *text, const char *name));

#endif
