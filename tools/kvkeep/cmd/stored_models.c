#include "kvkeep/cmd/stored_models.h"

#include "common/command.h"
#include "common/memory.h"
#include "common/suggest.h"
#include "kvkeep/show/model_label.h"

#include <stdlib.h>

size_t fields_not_in(const kvk_model *a, const kvk_model *other, const char **keys)
{
    size_t count = 0;
    for (size_t i = 0; i < a->field_count; i++) {
        bool has = false;
        for (size_t j = 0; j < other->field_count && !has; j++)
            has = strcmp(a->fields[i].key, other->fields[j].key) == 0 &&
                  strcmp(a->fields[i].value, other->fields[j].value) == 0;
        if (!has && keys)
            keys[count] = a->fields[i].key;
        count += !has;
    }
    return count;
}

static bool is_known(const stored_models *found, const kvk_model *model)
{
    for (size_t i = 0; i < found->count; i++) {
        const kvk_model *known = &found->at[i]->model;
        if (strcmp(known->name, model->name) == 0 && known->field_count == model->field_count &&
            fields_not_in(known, model, NULL) == 0)
            return true;
    }
    return false;
}

static bool is_in_reach(const kvk_session *session, const kvk_prompt *prompt)
{
    return strcmp(session->scope, prompt->scope ? prompt->scope : "") == 0 ||
           (prompt->public_session && strcmp(session->name, prompt->public_session) == 0 &&
            !*session->scope);
}

/* An import gives an adapter's cache the plain model's name, and marks it with such a field. */
static bool is_imported_adapter(const kvk_model *model)
{
    for (size_t i = 0; i < model->field_count; i++)
        if (strncmp(model->fields[i].key, "file.", strlen("file.")) == 0)
            return true;
    return false;
}

static bool equals(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

/* A match passes over damage, so this does too. */
kvk_status stored_models_find(kvk_snapshot *snapshot, const char *called, const kvk_prompt *prompt,
                              stored_models *found)
{
    const char *const *names = NULL;
    size_t count = 0;
    *found = (stored_models){0};
    kvk_status status = kvk_list(snapshot, &names, &count);
    if (status != KVK_OK)
        return status == KVK_DAMAGED ? KVK_OK : status;
    found->at = must(calloc(count + 1, sizeof(const kvk_session *)));
    suggestion guess = {.typed = called};
    for (size_t i = 0; i < count; i++) {
        const kvk_session *session = NULL;
        status = kvk_find(snapshot, names[i], &session);
        if (status == KVK_DAMAGED || status == KVK_NOT_FOUND)
            continue;
        TRY(status);
        if (!*session->model.name)
            continue;
        if (!model_is_called(&session->model, called, equals))
            suggest_consider(&guess, session->model.name);
        else if (!is_in_reach(session, prompt))
            found->elsewhere = true;
        else if (prompt->model->field_count == 0 && is_imported_adapter(&session->model))
            found->adapted = session;
        else if (!is_known(found, &session->model))
            found->at[found->count++] = session;
    }
    found->similar = guess.nearest;
    return KVK_OK;
}
