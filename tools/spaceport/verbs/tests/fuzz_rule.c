#include "verbs/rule.h"
#include "json/json.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    AUTO_JSON json_t *rule = NULL;
    struct error err;
    if (rule_parse(text, &rule, &err) < 0)
        return 0;

    /* Exactly one destination, and never an empty list of ports, which could be taken for all. */
    json_object_del(rule, "protocol");
    const json_t *ports = json_object_get(rule, "ports");
    if (json_object_size(rule) != (ports ? 2 : 1) || (ports && json_array_size(ports) == 0))
        abort();
    return 0;
}
