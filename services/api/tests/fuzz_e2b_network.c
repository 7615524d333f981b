#include "base/text.h"
#include "e2b/network.h"
#include "e2b/network_options.h"
#include "e2b/port_host.h"
#include "policy/policy.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    char host[PORT_HOST_SIZE], name[NAME_SIZE];
    if (port_host_from_login(text, host))
        assert(text_is_made_of(host, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-.", PORT_HOST_SIZE));
    sandbox_domain_parse(text, name, &err);

    AUTO_JSON json_t *body = NULL;
    if (json_parse((const char *)data, size, &body, &err) < 0 || !json_is_object(body))
        return 0;
    AUTO_JSON json_t *policy = NULL, *ingress = NULL, *values = json_array(),
                     *details = json_object();
    if (network_options_ingress(body, &ingress, &err) == 0)
        free(ingress_host(ingress, 1));
    /* Any policy can be shown, whichever dialect it came by. */
    if (network_options_policy(body, json_object_get(body, "allow_internet_access"), values,
                               &policy, &err) < 0)
        policy_normalize(body, &policy, &err);
    e2b_network_render(policy, ingress, details);
    assert(json_is_object(json_object_get(details, "network")));
    return 0;
}
