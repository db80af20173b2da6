/* Who snag is to the profile store, and whom it trusts: NAME=VALUE lines in a file, or the same in the environment. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

enum push_setting {
    PUSH_USER,
    PUSH_PASSWORD,
    PUSH_TOKEN,
    PUSH_TENANT,
    PUSH_CA_FILE,
    PUSH_ALLOW_HTTP,
    PUSH_SETTING_COUNT,
};

struct push_config {
    char *values[PUSH_SETTING_COUNT]; /* NULL where unset or empty. None has a control character. */
};

/*
 * The file, which may be NULL, overrides the environment. The variables are removed from the environment, so that a
 * launched command cannot inherit them; so call this before any thread is started. No error repeats a secret.
 */
struct push_config *push_config_load(const char *path, GError **error);
void push_config_destroy(struct push_config *config);
DEFINE_AUTO(push_config, push_config_destroy)

/* Takes the settings of a file's text. */
bool push_config_parse(struct push_config *config, const char *text, size_t size, GError **error);

/* A new string: the value of the Authorization header. NULL without credentials. */
char *push_config_authorization(const struct push_config *config);

/* Blanks out the secrets in what a server has said. */
void push_config_redact(const struct push_config *config, GString *text);
