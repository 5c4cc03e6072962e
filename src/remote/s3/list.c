/* ListObjectsV2, page by page. Garbage collection trusts a listing to be complete, so a page
 * that leaves any doubt is an error. */
#include "base/arguments.h"
#include "remote/aws/sources.h"
#include "remote/s3/client.h"
#include "remote/s3/xml.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>

#define ROOT "/ListBucketResult"

enum {
    MAX_PAGE = 8 * MIB,
    MAX_KEY = 3 * 1024 /* as it is when every byte is escaped */
};

typedef struct listing {
    kvr_s3 *s3;
    const kvr_limits *limits;
    kvk_status (*visit)(void *context, const kvr_listed *listed);
    void *context;
    char *prefix; /* the remote's and the folder */
    char *token;  /* of the page to ask for; NULL for the first, and after the last */
} listing;

typedef struct page {
    const listing *of;
    bool escaped, truncated, last;
    char *next_token;
    kvk_status status; /* of the visits */
    int64_t date_ms;
    /* The entry that is being read. */
    char key[MAX_KEY + 1];
    char etag[KVR_MAX_ETAG + 1];
    int64_t size, modified_ms;
} page;

static bool on_page_element(void *context, const char *path, const char *text)
{
    page *read = context;
    if (strcmp(path, ROOT "/EncodingType") == 0) {
        read->escaped = strcmp(text, "url") == 0;
    } else if (strcmp(path, ROOT "/IsTruncated") == 0) {
        read->truncated = strcmp(text, "true") == 0;
        read->last = strcmp(text, "false") == 0;
    } else if (strcmp(path, ROOT "/NextContinuationToken") == 0 && text[0] && !read->next_token) {
        read->status = kvr_s3_format(&read->next_token, "%s", text);
    }
    return read->status == KVK_OK;
}

static int64_t parse_size(const char *text)
{
    char *end = NULL;
    long long size = strtoll(text, &end, 10);
    return end > text && *end == '\0' ? size : KVK_UNSET;
}

/* Amazon escapes a key as a form does, with '+' for a space. */
static kvk_status unescape(char *key)
{
    for (char *plus = key; (plus = strchr(plus, '+'));)
        *plus = ' ';
    char *plain = curl_easy_unescape(NULL, key, 0, NULL);
    if (!plain)
        return FAIL_MEMORY();
    memcpy(key, plain, strlen(plain) + 1);
    curl_free(plain);
    return KVK_OK;
}

static bool end_entry(page *read)
{
    const listing *objects = read->of;
    if (read->escaped && (read->status = unescape(read->key)) != KVK_OK)
        return false;
    if (read->size < 0 || read->modified_ms < 0 ||
        strncmp(read->key, objects->prefix, strlen(objects->prefix)) != 0)
        return false;
    kvr_listed listed = {.key = read->key + strlen(kvr_s3_config(objects->s3)->prefix),
                         .etag = read->etag,
                         .size = (uint64_t)read->size,
                         .modified_ms = read->modified_ms,
                         .date_ms = read->date_ms};
    read->status = objects->visit(objects->context, &listed);
    read->key[0] = read->etag[0] = '\0';
    read->size = read->modified_ms = KVK_UNSET;
    return read->status == KVK_OK;
}

static bool on_entry_element(void *context, const char *path, const char *text)
{
    page *read = context;
    if (strcmp(path, ROOT "/Contents") == 0)
        return end_entry(read);
    if (strcmp(path, ROOT "/Contents/Size") == 0)
        read->size = parse_size(text);
    else if (strcmp(path, ROOT "/Contents/LastModified") == 0)
        read->modified_ms = kvr_parse_date(text);
    else if (strcmp(path, ROOT "/Contents/ETag") == 0)
        (void)snprintf(read->etag, sizeof read->etag, "%s", text);
    else if (strcmp(path, ROOT "/Contents/Key") == 0)
        return (size_t)snprintf(read->key, sizeof read->key, "%s", text) < sizeof read->key;
    return true;
}

static bool leads_on(const page *read)
{
    const char *token = read->of->token;
    return read->truncated && read->next_token && !(token && strcmp(token, read->next_token) == 0);
}

/* In two passes, since <EncodingType> may come after the keys. */
static kvk_status read_page(listing *state, const kvr_response *response)
{
    page read = {
        .of = state, .date_ms = response->date_ms, .size = KVK_UNSET, .modified_ms = KVK_UNSET};
    bool sound = kvr_xml_read(response->body, response->size, on_page_element, &read) &&
                 (read.last || leads_on(&read)) &&
                 kvr_xml_read(response->body, response->size, on_entry_element, &read);
    free(state->token);
    state->token = read.last ? NULL : read.next_token;
    if (read.last)
        free(read.next_token);
    TRY(read.status);
    if (!sound)
        return FAIL(KVK_IO,
                    "cannot list %s: the answer is not an S3 listing; check AWS_ENDPOINT_URL",
                    kvr_s3_place(state->s3));
    return KVK_OK;
}

/* A query is signed as it stands, so this one is sorted and fully escaped. */
static kvk_status page_url(const listing *state, char **url)
{
    char *prefix = curl_easy_escape(NULL, state->prefix, 0);
    char *token = curl_easy_escape(NULL, state->token ? state->token : "", 0);
    kvk_status status =
        prefix && token ? kvr_s3_format(url, "%s/?%s%s%sencoding-type=url&list-type=2&prefix=%s",
                                        kvr_s3_config(state->s3)->bucket_url,
                                        token[0] ? "continuation-token=" : "", token,
                                        token[0] ? "&" : "", prefix)
                        : FAIL_MEMORY();
    curl_free(prefix);
    curl_free(token);
    return status;
}

static kvk_status list_page(listing *state)
{
    char *url = NULL;
    TRY(page_url(state, &url));
    kvr_request request = {.method = KVR_GET, .room = MAX_PAGE};
    kvr_response response;
    kvk_status status = kvr_s3_send_to(state->s3, url, &request, state->limits, &response);
    free(url);
    TRY(status);
    status = read_page(state, &response);
    free(response.body);
    return status;
}

kvk_status kvr_s3_list(kvr_s3 *s3, const char *folder, const kvr_limits *limits,
                       kvk_status (*visit)(void *context, const kvr_listed *listed), void *context)
{
    listing state = {.s3 = s3, .limits = limits, .visit = visit, .context = context};
    TRY(kvr_s3_format(&state.prefix, "%s%s", kvr_s3_config(s3)->prefix, folder));
    kvk_status status = list_page(&state);
    while (status == KVK_OK && state.token)
        status = list_page(&state);
    free(state.prefix);
    free(state.token);
    return status;
}
