/* What a client's request means for the server's slots. */
#ifndef SERVE_TURN_REQUEST_H
#define SERVE_TURN_REQUEST_H

#include "serve/turn/turn.h"

/* Stands in a chat for an image or a sound, so that rendering neither fetches nor decodes it. */
#define MEDIA_MARK "<kvkeep-media>"
#define LABEL_SIZE 64

typedef enum route {
    ROUTE_TEXT,
    ROUTE_CHAT,
    ROUTE_RESPONSES,
    ROUTE_MESSAGES,
    ROUTE_INFILL,
    ROUTE_ERASE,
    ROUTE_ADAPTERS,
    ROUTE_OTHER
} route;

typedef struct request {
    route route;
    json_t *given;        /* the body, if Jansson can read it */
    json_t *body;         /* the same, but any chat is in OpenAI's form and has no media */
    bool verbatim;        /* `body` is exactly what the server will read */
    const char *uncached; /* why nothing can be restored or saved for it, or NULL */
    bool spreads;         /* it may use any slots, whichever it is told */
    int slot;             /* the client's own choice, or -1 */
    int64_t media_at;     /* the first message that has media, or -1 */
} request;

/* False if it cannot touch a slot; there is then nothing to release. */
bool request_read(const turn_request *from, request *read);
void request_release(request *read);
void request_copy(request *to, const request *from);

/* The model that it names, for free(); or NULL. */
char *request_model(const turn_request *from, const request *read);

/* The one prompt of a text request. */
json_t *request_prompt(const request *read);

/* How many messages two chats begin with in common. */
int64_t request_shared_messages(const request *a, const request *b);

typedef enum kinship {
    UNRELATED,
    REPEATS,
    EXTENDS
} kinship;
kinship request_follows(const request *later, const request *earlier);

void request_label(const request *read, char label[LABEL_SIZE]);

/* The body with "id_slot" added and no other byte changed, for free(). */
char *request_with_slot(const turn_request *from, int slot, size_t *size);

#endif
