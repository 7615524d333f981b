/* What normalizes is then a fixed point, compiles, and denies what it says it denies. */
#include "base/text.h"
#include "policy/policy.h"
#include "settings/settings.h"

#include <assert.h>
#include <string.h>

static void check_deny(const struct policy *policy, const json_t *rule)
{
    const char *name = json_get_text(rule, "domain"), *address = json_get_text(rule, "ip");
    const json_t *first = json_array_get(json_object_get(rule, "ports"), 0);
    uint16_t port = json_is_string(first) ? strtol(json_string_value(first), NULL, 10)
                                          : json_integer_value(first);
    bool udp = text_equal(json_get_text(rule, "protocol") ?: "", "udp");
    struct ip ip;
    if (!name && !(address && ip_parse(address, &ip)))
        return;

    struct verdict verdict;
    policy_decide(policy, name, name ? NULL : &ip, udp ? TRANSPORT_UDP : TRANSPORT_TCP, port,
                  &verdict);
    assert(!verdict.allowed && !text_equal(verdict.reason, "default_deny"));
    if (name)
        policy_decide_lookup(policy, name, &verdict);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct platform *platform;
    struct error err;
    if (!platform && (settings_load(0, &err) < 0 || platform_load(&platform, &err) < 0))
        abort();

    AUTO_JSON json_t *input = NULL, *canonical = NULL, *again = NULL;
    if (json_parse((const char *)data, size, &input, &err) < 0)
        return 0;
    if (policy_normalize(input, &canonical, &err) < 0) {
        assert(text_is_utf8(err.message, strlen(err.message)));
        return 0;
    }
    int result = policy_normalize(canonical, &again, &err);
    assert(result == 0 && json_equal(canonical, again));

    AUTO_JSON json_t *network = json_pack("{sO}", "policy", canonical);
    AUTO_FREE char *text = json_format(network);
    struct policy *policy = NULL;
    result = policy_compile(platform, text, &policy, &err);
    assert(result == 0);
    const json_t *denies = json_object_get(json_object_get(canonical, "egress"), "deny");
    for (size_t i = 0; i < json_array_size(denies); i++)
        check_deny(policy, json_array_get(denies, i));
    policy_free(policy);
    return 0;
}
