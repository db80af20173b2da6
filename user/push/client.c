#include "push/client.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <jansson.h>

#include "base/clock.h"

#define LIBRARY "libcurl.so.4"

enum {
    CONNECT_SECONDS = 10,
    CALL_SECONDS = 30,
    LONGEST_ANSWER = 64 << 10,
    LONGEST_REASON = 300,
    LONGEST_WAIT_SECONDS = 300,
};

enum {
    HTTP_OK = 200,
    HTTP_FIRST_REDIRECT = 300,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_TOO_LARGE = 413,
    HTTP_UNPROCESSABLE = 422,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_INTERNAL_ERROR = 500,
    HTTP_GATEWAY_TIMEOUT = 504,
};

/* libcurl is not linked: it and the 27 libraries that it needs would add 8 ms and 6 MB to every other command. */
// clang-format off
#define CURL_FUNCTIONS(X) \
    X(global_init) X(easy_init) X(easy_cleanup) X(easy_setopt) X(easy_getinfo) X(easy_perform) X(easy_strerror) \
    X(slist_append) X(slist_free_all)
#define DECLARE(name) typeof(curl_##name) *(name);
#define LOOK_UP(name) curl.name = dlsym(library, "curl_" #name);
// clang-format on

static struct {
    CURL_FUNCTIONS(DECLARE)
} curl;

struct push_client {
    const struct push_address *address;
    const struct push_config *config;
    CURL *handle; /* keeps the connection between calls */
    struct curl_slist *headers;
    GString *answer;
    unsigned attempts; /* within the current call */
    char failure[CURL_ERROR_SIZE];
    _Atomic bool is_aborted;
};

static bool load_library(GError **error)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (!library)
        return fail(error, STATUS_FAILED_PRECONDITION, "--push needs libcurl (%s); install libcurl4", dlerror());
    CURL_FUNCTIONS(LOOK_UP)
    CURLcode code = curl.global_init(CURL_GLOBAL_DEFAULT);
    return code == CURLE_OK || fail(error, STATUS_INTERNAL, "cannot start libcurl: %s", curl.easy_strerror(code));
}

static void add_header(struct push_client *client, const char *name, const char *value)
{
    if (!value)
        return;
    g_autofree char *line = g_strconcat(name, ": ", value, NULL);
    client->headers = curl.slist_append(client->headers, line);
}

struct push_client *push_client_create(const struct push_address *address, const struct push_config *config,
                                       GError **error)
{
    g_autofree char *authorization = push_config_authorization(config);
    if (authorization && !address->is_secure && !address->is_loopback && !config->values[PUSH_ALLOW_HTTP]) {
        error_set(error, STATUS_USAGE,
                  "the credentials would cross the network unencrypted; use https, or set SNAG_PUSH_ALLOW_HTTP=1");
        return NULL;
    }
    if (!load_library(error))
        return NULL;
    struct push_client *client = g_new(struct push_client, 1);
    *client = (struct push_client){.address = address, .config = config, .answer = g_string_new(NULL)};
    add_header(client, "Content-Type", "application/proto");
    add_header(client, "Connect-Protocol-Version", "1");
    add_header(client, "User-Agent", "snag/" SNAG_VERSION);
    add_header(client, "Expect", "");
    add_header(client, "Authorization", authorization);
    add_header(client, "X-Scope-OrgID", config->values[PUSH_TENANT]);
    return client;
}

void push_client_destroy(struct push_client *client)
{
    curl.easy_cleanup(client->handle);
    curl.slist_free_all(client->headers);
    g_string_free(client->answer, TRUE);
    g_free(client);
}

void push_client_abort(struct push_client *client)
{
    client->is_aborted = true;
}

/* Taking less than was offered ends the call, and its status still counts. */
static size_t keep_answer(char *bytes, size_t size, size_t count, void *user)
{
    GString *answer = ((struct push_client *)user)->answer;
    size_t taken = MIN(size * count, LONGEST_ANSWER - answer->len);
    g_string_append_len(answer, bytes, taken);
    return taken;
}

static int is_aborted(void *client, curl_off_t to_get G_GNUC_UNUSED, curl_off_t got G_GNUC_UNUSED,
                      curl_off_t to_send G_GNUC_UNUSED, curl_off_t sent G_GNUC_UNUSED)
{
    return ((struct push_client *)client)->is_aborted;
}

/* When a kept connection dies, libcurl would send the request again unseen, though the store may have taken it. */
static int allow_one_attempt(void *client, char *address G_GNUC_UNUSED, char *own_address G_GNUC_UNUSED,
                             int port G_GNUC_UNUSED, int own_port G_GNUC_UNUSED)
{
    return ((struct push_client *)client)->attempts++ ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

/* By its defaults, libcurl verifies the certificate and its name, and follows no redirect. */
static CURL *open_handle(struct push_client *client)
{
    CURL *handle = curl.easy_init();
    if (!handle)
        g_error("out of memory");
    curl.easy_setopt(handle, CURLOPT_URL, client->address->endpoint);
    curl.easy_setopt(handle, CURLOPT_HTTPHEADER, client->headers);
    curl.easy_setopt(handle, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    curl.easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl.easy_setopt(handle, CURLOPT_TIMEOUT, (long)CALL_SECONDS);
    curl.easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L); /* a name server that hangs is not waited for */
    curl.easy_setopt(handle, CURLOPT_ERRORBUFFER, client->failure);
    curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, keep_answer);
    curl.easy_setopt(handle, CURLOPT_WRITEDATA, client);
    curl.easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, is_aborted);
    curl.easy_setopt(handle, CURLOPT_XFERINFODATA, client);
    curl.easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
    curl.easy_setopt(handle, CURLOPT_PREREQFUNCTION, allow_one_attempt);
    curl.easy_setopt(handle, CURLOPT_PREREQDATA, client);
    /* What is meant for this machine must not leave it through http_proxy. */
    if (client->address->is_loopback)
        curl.easy_setopt(handle, CURLOPT_NOPROXY, "*");
    const char *authorities = client->config->values[PUSH_CA_FILE];
    if (authorities) {
        curl.easy_setopt(handle, CURLOPT_CAINFO, authorities);
        curl.easy_setopt(handle, CURLOPT_CAPATH, NULL);
    }
    return handle;
}

/* Connect's errors are JSON with a message. What a proxy says instead is left out, since it may quote the request. */
static char *describe_status(const struct push_client *client, long status)
{
    if (status == HTTP_UNAUTHORIZED || status == HTTP_FORBIDDEN)
        return g_strdup_printf("HTTP %ld; check the credentials and the tenant", status);
    if (status >= HTTP_FIRST_REDIRECT && status < HTTP_BAD_REQUEST)
        return g_strdup_printf("HTTP %ld, a redirect, which snag does not follow; give the final URL", status);
    json_t *answer = json_loadb(client->answer->str, client->answer->len, 0, NULL);
    g_autoptr(GString) message = g_string_new(json_string_value(json_object_get(answer, "message")));
    json_decref(answer);
    push_config_redact(client->config, message);
    return g_strdup_printf("HTTP %ld%s%.*s", status, message->len ? ": " : "", LONGEST_REASON, message->str);
}

static enum push_outcome outcome_of_failure(long status)
{
    switch (status) {
    case HTTP_BAD_REQUEST:
    case HTTP_TOO_LARGE:
    case HTTP_UNPROCESSABLE:
        return PUSH_REFUSED;
    case HTTP_TOO_MANY_REQUESTS:
    case HTTP_INTERNAL_ERROR:
        return PUSH_DEFERRED;
    case HTTP_GATEWAY_TIMEOUT:
        return PUSH_UNANSWERED;
    default:
        return PUSH_UNAVAILABLE;
    }
}

static struct push_answer read_answer(const struct push_client *client, long status)
{
    const char *type = NULL;
    curl_off_t seconds = 0;
    curl.easy_getinfo(client->handle, CURLINFO_CONTENT_TYPE, &type);
    curl.easy_getinfo(client->handle, CURLINFO_RETRY_AFTER, &seconds);
    if (status >= HTTP_FIRST_REDIRECT)
        return (struct push_answer){outcome_of_failure(status), describe_status(client, status),
                                    CLAMP(seconds, 0, LONGEST_WAIT_SECONDS) * NS_PER_SECOND};
    if (type && g_str_has_prefix(type, "text/html"))
        return (struct push_answer){PUSH_UNAVAILABLE,
                                    .reason = g_strdup("a web page answered, and not a profile store")};
    return (struct push_answer){.outcome = PUSH_ACCEPTED};
}

struct push_answer push_client_call(struct push_client *client, const GString *body)
{
    if (!client->handle)
        client->handle = open_handle(client);
    g_string_truncate(client->answer, 0);
    client->attempts = 0;
    curl.easy_setopt(client->handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body->len);
    curl.easy_setopt(client->handle, CURLOPT_POSTFIELDS, body->str);
    CURLcode code = curl.easy_perform(client->handle);
    long status = 0;
    curl_off_t sent = 0;
    curl.easy_getinfo(client->handle, CURLINFO_RESPONSE_CODE, &status);
    curl.easy_getinfo(client->handle, CURLINFO_SIZE_UPLOAD_T, &sent);
    if (status >= HTTP_OK)
        return read_answer(client, status);
    bool was_sent = client->attempts > 1 || (client->attempts && (size_t)sent >= body->len);
    const char *reason = *client->failure ? client->failure : curl.easy_strerror(code);
    return (struct push_answer){was_sent ? PUSH_UNANSWERED : PUSH_UNAVAILABLE,
                                .reason = g_strdup(code == CURLE_ABORTED_BY_CALLBACK ? "no answer" : reason)};
}
