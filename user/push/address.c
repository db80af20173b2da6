#include "push/address.h"

#include <arpa/inet.h>
#include <string.h>

#define PROCEDURE "/push.v1.PusherService/Push"

static bool is_loopback(const char *host)
{
    struct in_addr four;
    struct in6_addr six;
    if (inet_pton(AF_INET, host, &four) == 1)
        return ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    if (inet_pton(AF_INET6, host, &six) == 1)
        return IN6_IS_ADDR_LOOPBACK(&six);
    return !g_ascii_strcasecmp(host, "localhost");
}

/* libcurl parses the URL again, and must find the same host in it. */
static bool is_plain_host(const char *host)
{
    static const char name_characters[] = G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ".-_";
    struct in6_addr six;
    return host && *host && (!host[strspn(host, name_characters)] || inet_pton(AF_INET6, host, &six) == 1);
}

static bool has_only_visible_ascii(const char *text)
{
    while (g_ascii_isgraph(*text))
        text++;
    return !*text;
}

/* Without a last slash, and without the procedure if that was given too. */
static char *prefix_of(const char *path)
{
    size_t length = strlen(path) - (g_str_has_suffix(path, PROCEDURE) ? strlen(PROCEDURE) : 0);
    while (length && path[length - 1] == '/')
        length--;
    return g_strndup(path, length);
}

struct push_address *push_address_parse(const char *text, GError **error)
{
    if (strpbrk(text, "@?#")) {
        error_set(error, STATUS_USAGE,
                  "the URL may have no user, password or query, since every user can read a command line; set "
                  "SNAG_PUSH_USER and SNAG_PUSH_PASSWORD, or SNAG_PUSH_TOKEN, in the environment or in --push-config");
        return NULL;
    }
    g_autoptr(GUri) uri = has_only_visible_ascii(text) ? g_uri_parse(text, G_URI_FLAGS_ENCODED, NULL) : NULL;
    const char *scheme = uri ? g_uri_get_scheme(uri) : "";
    bool is_secure = g_str_equal(scheme, "https");
    if (!(is_secure || g_str_equal(scheme, "http")) || !is_plain_host(g_uri_get_host(uri)) || !g_uri_get_port(uri)) {
        error_set(error, STATUS_USAGE, "that is not a URL such as https://HOST:4040 or http://HOST/PATH");
        return NULL;
    }
    g_autofree char *prefix = prefix_of(g_uri_get_path(uri));
    char *base =
        g_uri_join(G_URI_FLAGS_ENCODED, scheme, NULL, g_uri_get_host(uri), g_uri_get_port(uri), "", NULL, NULL);
    struct push_address *address = g_new(struct push_address, 1);
    *address = (struct push_address){
        .base = g_strconcat(base, prefix, NULL),
        .endpoint = g_strconcat(base, prefix, PROCEDURE, NULL),
        .is_secure = is_secure,
        .is_loopback = is_loopback(g_uri_get_host(uri)),
    };
    g_free(base);
    return address;
}

void push_address_destroy(struct push_address *address)
{
    g_free(address->base);
    g_free(address->endpoint);
    g_free(address);
}
