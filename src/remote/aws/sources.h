/* The sources of credentials. chain.c chooses one, in the order of AWS's own tools. */
#ifndef KVR_REMOTE_AWS_SOURCES_H
#define KVR_REMOTE_AWS_SOURCES_H

#include "remote/aws/keys.h"

#include <stdatomic.h>

typedef struct kvr_search {
    kvr_settings settings;
    const char *region;
    const char *ca_bundle; /* may be NULL */
    int64_t timeout_ms;
    atomic_bool stop;
    /* At first the search only establishes that there is a source, and may leave the keys empty.
     * Of the slow ones it asks only the instance, whose role no setting announces. */
    bool first;
    bool by_machine; /* settled by the first search, so that a renewal keeps the identity */
} kvr_search;

/* After any of these, free `keys` after a failure too. They are zeroed at the start. */
kvk_status kvr_keys_find(kvr_search *search, kvr_keys *keys);
kvk_status kvr_keys_of_container(const kvr_search *search, kvr_keys *keys);
kvk_status kvr_keys_of_instance(const kvr_search *search, kvr_keys *keys);

/* `words` ends with NULL. `who` is for messages, which never show the command or its output. */
kvk_status kvr_keys_of_process(const kvr_search *search, const char *const *words, const char *who,
                               kvr_keys *keys);

typedef struct kvr_role {
    const char *arn;
    const char *session_name, *external_id, *seconds; /* may be NULL */
    const char *token_file;                           /* of a web identity, or else */
    const kvr_keys *signer;
} kvr_role;

kvk_status kvr_keys_of_role(const kvr_search *search, const kvr_role *role, kvr_keys *keys);

/* Where those would ask. They do not connect. Free *url after a failure too. */
kvk_status kvr_container_url(const kvr_settings *settings, char **url);
kvk_status kvr_instance_url(const kvr_settings *settings, char **url);
kvk_status kvr_sts_url(const kvr_search *search, char **url);

/* ---- What the sources share (ask.c) ------------------------------------- */

#define KVR_MAX_ANSWER (64 << 10)

typedef struct kvr_answer {
    long status; /* of HTTP; 0 without an answer */
    bool reached;
    size_t size;
    char text[KVR_MAX_ANSWER + 1];
} kvr_answer;

typedef struct kvr_question {
    const char *who; /* for messages */
    const char *method, *url;
    const char *body; /* may be NULL */
    struct curl_slist *headers;
    bool direct; /* through no proxy */
    int64_t timeout_ms;
    int tries; /* after a break or a 5xx */
} kvr_question;

/* KVK_IO unless the status is 200. */
kvk_status kvr_ask(const kvr_search *search, const kvr_question *question, kvr_answer *answer);
void kvr_answer_wipe(kvr_answer *answer);

/* Tokens in files are replaced while they are in use, so they are read for each question. */
kvk_status kvr_token_read(const char *path, char **token);

/* Of an object with AccessKeyId, SecretAccessKey, SessionToken or Token, and Expiration. */
kvk_status kvr_keys_of_json(const json_t *fields, const char *who, kvr_keys *keys);

/* 2009-10-12T17:50:30.000Z, with or without the fraction, or with an offset; else KVK_UNSET. */
int64_t kvr_parse_date(const char *text);

#endif
