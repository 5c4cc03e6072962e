#include "remote/s3/xml.h"

#include <expat.h>
#include <limits.h>
#include <stdio.h>

typedef struct reading {
    XML_Parser parser;
    kvr_xml_visit *visit;
    void *context;
    bool stopped; /* expat may still call a handler or two */
    char path[256];
    char text[8192];
    size_t text_length;
} reading;

static void stop(reading *state)
{
    state->stopped = true;
    XML_StopParser(state->parser, XML_FALSE);
}

static void on_start(void *context, const char *name, const char **attributes)
{
    (void)attributes;
    reading *state = context;
    size_t used = strlen(state->path);
    size_t room = sizeof state->path - used;
    if ((size_t)snprintf(state->path + used, room, "/%s", name) >= room)
        stop(state);
    state->text_length = 0;
}

static void on_text(void *context, const char *text, int length)
{
    reading *state = context;
    if ((size_t)length >= sizeof state->text - state->text_length) {
        stop(state);
        return;
    }
    memcpy(state->text + state->text_length, text, (size_t)length);
    state->text_length += (size_t)length;
}

static void on_end(void *context, const char *name)
{
    reading *state = context;
    if (state->stopped)
        return;
    state->text[state->text_length] = '\0';
    if (!state->visit(state->context, state->path, state->text))
        stop(state);
    state->path[strlen(state->path) - strlen(name) - 1] = '\0';
    state->text_length = 0;
}

static void on_doctype(void *context, const char *name, const char *system, const char *public,
                       int has_subset)
{
    (void)name, (void)system, (void)public, (void)has_subset;
    stop(context);
}

bool kvr_xml_read(const void *document, size_t size, kvr_xml_visit *visit, void *context)
{
    if (size == 0 || size > INT_MAX)
        return false;
    reading state = {.parser = XML_ParserCreate(NULL), .visit = visit, .context = context};
    if (!state.parser)
        return false;
    XML_SetUserData(state.parser, &state);
    XML_SetElementHandler(state.parser, on_start, on_end);
    XML_SetCharacterDataHandler(state.parser, on_text);
    XML_SetStartDoctypeDeclHandler(state.parser, on_doctype);
    bool parsed = XML_Parse(state.parser, document, (int)size, XML_TRUE) == XML_STATUS_OK;
    XML_ParserFree(state.parser);
    return parsed && !state.stopped;
}
