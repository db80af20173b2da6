#include "push/config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    LARGEST_FILE = 64 << 10,
    LONGEST_VALUE = 16 << 10,
};

static const char *const names[PUSH_SETTING_COUNT + 1] = {
    [PUSH_USER] = "SNAG_PUSH_USER",       [PUSH_PASSWORD] = "SNAG_PUSH_PASSWORD",
    [PUSH_TOKEN] = "SNAG_PUSH_TOKEN",     [PUSH_TENANT] = "SNAG_PUSH_TENANT",
    [PUSH_CA_FILE] = "SNAG_PUSH_CA_FILE", [PUSH_ALLOW_HTTP] = "SNAG_PUSH_ALLOW_HTTP",
};

/* A line break in a value would begin another header. */
static bool set(struct push_config *config, enum push_setting setting, const char *value, GError **error)
{
    if (strlen(value) > LONGEST_VALUE)
        return fail(error, STATUS_USAGE, "%s is longer than %d bytes", names[setting], LONGEST_VALUE);
    for (const char *at = value; *at; at++) {
        if (g_ascii_iscntrl(*at))
            return fail(error, STATUS_USAGE, "%s has a line break or another control character", names[setting]);
    }
    g_free(config->values[setting]);
    config->values[setting] = *value ? g_strdup(value) : NULL;
    return true;
}

static char *unquote(char *value)
{
    size_t length = strlen(value);
    if (length < 2 || !strchr("'\"", *value) || value[length - 1] != *value)
        return value;
    value[length - 1] = '\0';
    return value + 1;
}

static bool parse_line(struct push_config *config, char *line, GError **error)
{
    if (!*g_strstrip(line) || *line == '#')
        return true;
    char *equals = strchr(line, '=');
    if (!equals)
        return fail(error, STATUS_USAGE, "it is not NAME=VALUE");
    *equals = '\0';
    g_strchomp(line);
    for (int setting = 0; setting < PUSH_SETTING_COUNT; setting++) {
        if (g_str_equal(line, names[setting]))
            return set(config, setting, unquote(g_strchug(equals + 1)), error);
    }
    g_autofree char *known = g_strjoinv(", ", (char **)names);
    return fail(error, STATUS_USAGE, "it sets none of %s", known);
}

bool push_config_parse(struct push_config *config, const char *text, size_t size, GError **error)
{
    if (memchr(text, '\0', size))
        return fail(error, STATUS_USAGE, "it is not text in UTF-8");
    g_autoptr(GString) whole = g_string_new_len(text, size);
    g_string_replace(whole, "\r\n", "\n", 0);
    char *rest = whole->str + (g_str_has_prefix(whole->str, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
    for (unsigned number = 1; rest; number++) {
        if (!parse_line(config, strsep(&rest, "\r\n"), error)) {
            g_prefix_error(error, "line %u: ", number);
            return false;
        }
    }
    return true;
}

static bool read_file(struct push_config *config, const char *path, GError **error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_errno(error, "cannot read %s", path);
    g_autofree char *text = g_malloc(LARGEST_FILE + 1);
    size_t size = fread(text, 1, LARGEST_FILE + 1, file);
    bool is_read = !ferror(file) || fail_errno(error, "cannot read %s", path);
    struct stat status;
    bool is_public = fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode) && status.st_mode & S_IROTH;
    fclose(file);
    if (!is_read)
        return false;
    if (size > LARGEST_FILE)
        return fail(error, STATUS_USAGE, "%s is larger than %d bytes", path, LARGEST_FILE);
    if (!push_config_parse(config, text, size, error)) {
        g_prefix_error(error, "%s: ", path);
        return false;
    }
    if (is_public && (config->values[PUSH_PASSWORD] || config->values[PUSH_TOKEN]))
        log_warning("every user may read %s; chmod 600 protects it", path);
    return true;
}

/* unsetenv() alone would leave the value in /proc/PID/environ. */
static bool take_environment(struct push_config *config, GError **error)
{
    for (int setting = 0; setting < PUSH_SETTING_COUNT; setting++) {
        char *value = getenv(names[setting]);
        if (!value)
            continue;
        g_autofree char *copy = g_strchomp(g_strdup(value));
        unsetenv(names[setting]);
        explicit_bzero(value, strlen(value));
        if (!set(config, setting, copy, error))
            return false;
    }
    return true;
}

static bool check(const struct push_config *config, GError **error)
{
    char *const *values = config->values;
    if (!values[PUSH_USER] != !values[PUSH_PASSWORD])
        return fail(error, STATUS_USAGE, "%s and %s go together; set both", names[PUSH_USER], names[PUSH_PASSWORD]);
    if (values[PUSH_USER] && values[PUSH_TOKEN])
        return fail(error, STATUS_USAGE, "set either %s or %s, not both", names[PUSH_USER], names[PUSH_TOKEN]);
    if (values[PUSH_USER] && strchr(values[PUSH_USER], ':'))
        return fail(error, STATUS_USAGE, "%s may have no colon", names[PUSH_USER]);
    if (values[PUSH_ALLOW_HTTP] && !g_str_equal(values[PUSH_ALLOW_HTTP], "1"))
        return fail(error, STATUS_USAGE, "%s is 1, or not set", names[PUSH_ALLOW_HTTP]);
    if (values[PUSH_CA_FILE] && access(values[PUSH_CA_FILE], R_OK) != 0)
        return fail_errno(error, "%s: cannot read %s", names[PUSH_CA_FILE], values[PUSH_CA_FILE]);
    return true;
}

struct push_config *push_config_load(const char *path, GError **error)
{
    auto_ptr(push_config) config = g_new0(struct push_config, 1);
    bool is_sound =
        take_environment(config, error) && (!path || read_file(config, path, error)) && check(config, error);
    return is_sound ? g_steal_pointer(&config) : NULL;
}

void push_config_destroy(struct push_config *config)
{
    for (int setting = 0; setting < PUSH_SETTING_COUNT; setting++)
        g_free(config->values[setting]);
    g_free(config);
}

static char *encode_user(const struct push_config *config)
{
    if (!config->values[PUSH_USER])
        return NULL;
    g_autofree char *pair = g_strconcat(config->values[PUSH_USER], ":", config->values[PUSH_PASSWORD], NULL);
    return g_base64_encode((const guchar *)pair, strlen(pair));
}

char *push_config_authorization(const struct push_config *config)
{
    g_autofree char *user = encode_user(config);
    const char *token = config->values[PUSH_TOKEN];
    return user ? g_strconcat("Basic ", user, NULL) : token ? g_strconcat("Bearer ", token, NULL) : NULL;
}

void push_config_redact(const struct push_config *config, GString *text)
{
    g_autofree char *user = encode_user(config);
    const char *secrets[] = {user, config->values[PUSH_PASSWORD], config->values[PUSH_TOKEN]};
    for (size_t i = 0; i < G_N_ELEMENTS(secrets); i++) {
        if (secrets[i])
            g_string_replace(text, secrets[i], "***", 0);
    }
}
