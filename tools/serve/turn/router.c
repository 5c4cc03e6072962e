#include "serve/turn/router.h"

#include "serve/turn/chat_form.h"
#include "serve/turn/saving.h"

#include <stdlib.h>
#include <string.h>

static bool is_router, loads_by_default;
static json_int_t most_loaded; /* or 0 */

/* Under the lock. */
static bool opening;  /* models are loaded and probed one at a time */
static bool evicting; /* that load will unload another, so no request may begin */
static int at_work;   /* requests that have their model */

void router_start(void)
{
    caller self = {turn_settings.own_key, -1};
    json_t *props = NULL;
    is_router = upstream_call(&self, "/props", NULL, &props) == KVK_OK &&
                member_is(props, "role", "router");
    most_loaded = json_integer_value(json_object_get(props, "max_instances"));
    loads_by_default = !json_is_false(json_object_get(props, "models_autoload"));
    json_decref(props);
    if (!is_router)
        model_open(NULL, NULL);
}

void router_let_pass(const turn_request *from)
{
    const char *query = from->query ? from->query : "";
    /* A stream may outlive its client. A save then waits for it, so its stop must not. */
    if (is_router && strncmp(from->path, "/v1/stream", strlen("/v1/stream")) != 0 &&
        (strcmp(from->method, "GET") != 0 || strstr(query, "model=") || strstr(query, "reload=")))
        saving_dump_idle();
}

static bool is_running(const json_t *entry)
{
    const json_t *status = json_object_get(entry, "status");
    return member_is(status, "value", "loaded") || member_is(status, "value", "sleeping");
}

static json_t *arguments_of(const json_t *entry)
{
    return json_object_get(json_object_get(entry, "status"), "args");
}

static json_t *entry_named(const json_t *list, const char *name)
{
    json_t *entry, *alias;
    size_t i, k;
    json_array_foreach(list, i, entry)
    {
        if (member_is(entry, "id", name))
            return entry;
        json_array_foreach(json_object_get(entry, "aliases"), k, alias)
        {
            if (json_is_string(alias) && strcmp(json_string_value(alias), name) == 0)
                return entry;
        }
    }
    return NULL;
}

/* Under the lock. */
static bool is_current(const model *served, const json_t *list)
{
    const json_t *entry = entry_named(list, served->name);
    return is_running(entry) && json_equal(arguments_of(entry), served->arguments);
}

static json_t *list_models(const caller *who)
{
    json_t *answer = NULL;
    upstream_call(who, "/models", NULL, &answer);
    json_t *list = json_incref(json_object_get(answer, "data"));
    json_decref(answer);
    return list;
}

/* Under the lock. */
static model *use(model *served)
{
    if (served) {
        served->users++;
        at_work++;
    }
    return served;
}

void router_release(model *served)
{
    at_work--;
    model_release(served);
}

static model *use_current(const json_t *list, const char *name)
{
    const json_t *entry = entry_named(list, name);
    models_lock();
    model *served = models;
    while (served && !(member_is(entry, "id", served->name) && is_current(served, list)))
        served = served->next;
    served = use(evicting ? NULL : served);
    models_unlock();
    return served;
}

static void forget_unloaded(const json_t *list)
{
    models_lock();
    for (model *served = models, *next; list && served; served = next) {
        next = served->next;
        if (!is_current(served, list))
            model_unlist(served);
    }
    models_unlock();
}

/* Also those that have no slot yet: each would load its model again, and end another's answer. */
static void finish_others(const caller *who)
{
    models_lock();
    evicting = true;
    while (at_work > 0 && !caller_is_gone(who))
        models_wait(seconds_now() + 0.05);
    models_unlock();
}

static bool would_load(const turn_request *from)
{
    const char *asked = from->query ? strstr(from->query, "autoload=") : NULL;
    size_t length = asked ? strcspn(asked += strlen("autoload="), "&") : 0;
    if (length == 0)
        return loads_by_default;
    return (length == 4 && strncmp(asked, "true", 4) == 0) || (length == 1 && *asked == '1');
}

static model *load_and_open(const turn_request *from, const char *name)
{
    json_t *list = list_models(&from->who), *entry = entry_named(list, name), *each;
    size_t i;
    forget_unloaded(list);
    if (entry && !is_running(entry) && would_load(from)) {
        json_int_t loaded = 0;
        json_array_foreach(list, i, each) loaded += is_running(each);
        if (most_loaded > 0 && loaded >= most_loaded)
            finish_others(&from->who);
        saving_dump_idle();
        char *path = model_path("/props", name, "autoload=true&");
        if (!caller_is_gone(&from->who))
            upstream_call(&from->who, path, NULL, NULL);
        free(path);
        json_decref(list);
        entry = entry_named(list = list_models(&from->who), name);
        forget_unloaded(list);
    }
    model *served = is_running(entry) ? models : NULL;
    while (served && !member_is(entry, "id", served->name))
        served = served->next;
    if (!served && is_running(entry))
        served = model_open(json_string_value(json_object_get(entry, "id")), arguments_of(entry));
    json_decref(list);
    return served;
}

static model *find_named(const turn_request *from, const char *name)
{
    json_t *list = list_models(&from->who);
    bool listed = entry_named(list, name) != NULL;
    model *served = use_current(list, name);
    json_decref(list);
    if (served || !listed)
        return served;
    models_lock();
    while (opening && !caller_is_gone(&from->who))
        models_wait(seconds_now() + 0.05);
    bool mine = !opening;
    opening = true;
    models_unlock();
    if (!mine)
        return NULL;
    served = load_and_open(from, name);
    models_lock();
    opening = evicting = false;
    use(served);
    models_unlock();
    return served;
}

model *router_find(const turn_request *from, const request *read)
{
    model *served = NULL;
    char *name = is_router ? request_model(from, read) : NULL;
    if (name) {
        served = find_named(from, name);
    } else if (!is_router) {
        models_lock();
        served = use(models);
        models_unlock();
    }
    free(name);
    return served;
}
