/* The input's lines are the four settings, a profiles header and a sandbox's network. */
#include "policy/policy.h"
#include "settings/settings.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    char *rest = text;
    settings.egress_profiles = strsep(&rest, "\n") ?: "";
    settings.egress_deny = strsep(&rest, "\n") ?: "";
    settings.egress_tls_exempt = strsep(&rest, "\n") ?: "";
    settings.gateway_private_cidrs = strsep(&rest, "\n") ?: "";

    struct error err;
    struct platform *platform = NULL;
    if (platform_load(&platform, &err) < 0) {
        assert(strncmp(err.message, "SPACE_", strlen("SPACE_")) == 0);
        return 0;
    }
    AUTO_JSON json_t *names = NULL;
    if (platform_choose_profiles(platform, strsep(&rest, "\n"), &names, &err) == 0)
        for (size_t i = 0; i < json_array_size(names); i++)
            assert(platform_has_profile(platform, json_string_value(json_array_get(names, i))));

    struct policy *policy = NULL;
    if (policy_compile(platform, rest ?: "", &policy, &err) == 0) {
        struct verdict verdict;
        struct ip loopback = ip_from_v4(0x7f000001), other = ip_from_v4(0x0a000001);
        policy_decide_lookup(policy, "a.test", &verdict);
        policy_decide(policy, "a.test", &other, TRANSPORT_TCP, 443, &verdict);
        policy_decide(policy, "a.test", &loopback, TRANSPORT_TCP, 443, &verdict);
        assert(!verdict.allowed);
    }
    policy_free(policy);
    platform_free(platform);
    return 0;
}
