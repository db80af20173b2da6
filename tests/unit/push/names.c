#include <criterion/criterion.h>

#include "push/client.h"
#include "push/workload.h"

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define OTHER_ID "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
#define UID "6f1c2a3b-1111-2222-3333-444455556666"
#define SLICE "kubepods-burstable-pod6f1c2a3b_1111_2222_3333_444455556666.slice"

Test(push, what_a_cgroup_says)
{
    static const char *const cases[][2] = {
        {"", "|||"},
        {"/system.slice/nginx.service", "nginx|nginx.service||"},
        {"/system.slice/system-postgresql.slice/postgresql@15-main.service/x",
         "postgresql|postgresql@15-main.service||"},
        {"/user.slice/user-1000.slice/user@1000.service/app.slice/run-1.scope", "|run-1.scope||"},
        {"/docker/" ID, "||" ID "|"},
        {"/system.slice/docker-" ID ".scope/system.slice/cron.service", "cron|cron.service|" ID "|"},
        {"/system.slice/docker-" ID ".scope/docker/" OTHER_ID, "||" ID "|"},
        {"/machine.slice/libpod-conmon-" ID ".scope", "|libpod-conmon-" ID ".scope||"},
        {"/lxc.payload.web", "||web|"},
        {"/kubepods/burstable/pod" UID "/" ID, "||" ID "|" UID},
        {"/kubepods.slice/kubepods-burstable.slice/" SLICE "/cri-containerd-" ID ".scope", "||" ID "|" UID},
        {"/system.slice/containerd.service/" SLICE ":cri-containerd:" ID, "||" ID "|" UID},
        {"/docker/" OTHER_ID "/kubelet/kubepods/pod" UID "/" ID, "||" ID "|" UID},
        {"/pod" UID "/x" ID, "|||"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        auto_workload workload = workload_of_cgroup(cases[i][0]);
        g_autofree char *found = g_strjoin("|", workload.service ?: "", workload.unit ?: "",
                                           workload.container_id ?: "", workload.pod_uid ?: "", NULL);
        cr_expect_str_eq(found, cases[i][1], "%s gives %s", cases[i][0], found);
    }
}

Test(push, urls)
{
    static const char *const cases[][2] = {
        {"HTTPS://store:4040", "https://store:4040"},
        {"http://[::1]/a/b//", "http://[::1]/a/b"},
        {"http://store/a/push.v1.PusherService/Push", "http://store/a"},
        {"ftp://store"},
        {"http://"},
        {"http://store:0"},
        {"http://store:65536"},
        {"http://a\\b/"},
        {"http://store/a b"},
        {"http://store/?token=x"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        auto_ptr(push_address) address = push_address_parse(cases[i][0], NULL);
        cr_expect_eq(g_strcmp0(address ? address->base : NULL, cases[i][1]), 0, "%s", cases[i][0]);
    }
}

/* A client opens no connection before its first call. */
static bool is_allowed(const char *url, const char *settings)
{
    auto_ptr(push_address) address = push_address_parse(url, NULL);
    auto_ptr(push_config) config = g_new0(struct push_config, 1);
    cr_assert(address && push_config_parse(config, settings, strlen(settings), NULL));
    struct push_client *client = push_client_create(address, config, NULL);
    bool is_made = client;
    g_clear_pointer(&client, push_client_destroy);
    return is_made;
}

Test(push, credentials_leave_the_machine_only_under_tls)
{
    cr_expect_not(is_allowed("http://store.invalid", "SNAG_PUSH_TOKEN=x"));
    cr_expect_not(is_allowed("http://127.0.0.1.invalid", "SNAG_PUSH_TOKEN=x"));
    cr_expect(is_allowed("http://store.invalid", "SNAG_PUSH_TOKEN=x\nSNAG_PUSH_ALLOW_HTTP=1"));
    cr_expect(is_allowed("http://store.invalid", "SNAG_PUSH_TENANT=x"));
    cr_expect(is_allowed("https://store.invalid", "SNAG_PUSH_TOKEN=x"));
    cr_expect(is_allowed("http://[::1]", "SNAG_PUSH_TOKEN=x"));
}
