#include "kvkeep/show/model_label.h"

#include "base/fields.h"
#include "common/memory.h"
#include "common/text.h"

const char *model_source(const kvk_model *model)
{
    return kvf_field_text(model->notes, model->note_count, "source");
}

char *model_label(const kvk_model *model, const char *unknown)
{
    const char *name = *model->name ? model->name : unknown, *source = model_source(model);
    return *source && strcmp(source, name) != 0 ? formatted("%s (%s)", name, source)
                                                : formatted("%s", name);
}

bool model_is_called(const kvk_model *model, const char *text,
                     bool (*fits)(const char *text, const char *name))
{
    const char *source = model_source(model);
    char *label = model_label(model, ""), *printed = text_escape(label);
    bool called = fits(text, model->name) || (*source && fits(text, source)) || fits(text, label) ||
                  fits(text, printed);
    free(label);
    free(printed);
    return called;
}
