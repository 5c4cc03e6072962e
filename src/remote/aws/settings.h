/* AWS's variables and profiles. Values have no blanks at their ends, and an empty one is NULL. */
#ifndef KVR_REMOTE_AWS_SETTINGS_H
#define KVR_REMOTE_AWS_SETTINGS_H

#include "kvkeep.h"

#include <jansson.h>

typedef struct kvr_settings {
    json_t *variables;   /* a copy, since the environment may change under another thread */
    json_t *sections;    /* of both files, under names such as "profile work" */
    const char *profile; /* the chosen one, which need not exist */
} kvr_settings;

/* Free the result after a failure too. */
kvk_status kvr_settings_read(kvr_settings *settings);
kvk_status kvr_settings_reread_files(kvr_settings *settings);
void kvr_settings_free(kvr_settings *settings);

const char *kvr_variable(const kvr_settings *settings, const char *name);

/* NULL if there is no such profile. A nested key reads as "s3.addressing_style". */
const json_t *kvr_profile(const kvr_settings *settings, const char *name);
const char *kvr_value(const json_t *section, const char *key);

/* What the credentials file alone says of a profile, if it has keys; else NULL. */
const json_t *kvr_filed_keys(const json_t *profile);

/* Fails if AWS_PROFILE names no profile, or the profile's `services` no section. */
kvk_status kvr_profile_check(const kvr_settings *settings);

/* The variable, or else the chosen profile's key. */
const char *kvr_setting(const kvr_settings *settings, const char *variable, const char *key);

/* What is configured for "s3" or "sts", whose own variable is `variable`. */
const char *kvr_endpoint(const kvr_settings *settings, const char *service, const char *variable);

/* Such as "amazonaws.com". */
const char *kvr_domain_of(const char *region);

bool kvr_is_true(const char *text);
bool kvr_has_control(const char *text);

/* Checks and copies text without the blanks at its ends. NULL or empty text leaves *copy alone. */
kvk_status kvr_take(const char *text, const char *name, char **copy);

/* Sets *text to new memory, or to NULL if it fails. */
kvk_status kvr_s3_format(char **text, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
