#include "native/routes/nodes.h"

#include "base/text.h"
#include "core/fleet.h"
#include "dialect/shape.h"

int list_nodes(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    AUTO_JSON json_t *nodes = NULL;
    if (page_open(&page, call, "nodes", uuid_is_valid, err) < 0 ||
        fleet_list(NULL, page.range, &nodes, err) < 0)
        return error_failure(err->code);
    return page_reply_with(&page, call, nodes, "id");
}

int get_node(struct call *call, struct error *err)
{
    AUTO_JSON json_t *nodes = NULL;
    int r = fleet_list(call->id, (struct range){0}, &nodes, err);
    if (r < 0)
        return r;
    if (json_array_size(nodes) == 0)
        return error_set(err, ERR_NOT_FOUND, "no such node");
    return call_reply(call, json_incref(json_array_get(nodes, 0)));
}

static int set_status(struct call *call, const char *action, const char *status, const char *mode,
                      struct error *err)
{
    struct actor actor = call_actor(call);
    return fleet_set_status(&actor, action, call->id, status, mode, err) ?: get_node(call, err);
}

int cordon_node(struct call *call, struct error *err)
{
    return set_status(call, "node.cordon", "cordoned", NULL, err);
}

int drain_node(struct call *call, struct error *err)
{
    json_t *value = NULL;
    if (shape_unpack_strictly(call->body, MEMBERS({"mode", JSON_STRING, false, &value}), err) < 0)
        return ERR_INVALID;
    const char *mode = json_string_value(value) ?: "gentle";
    if (!text_equal(mode, "gentle") && !text_equal(mode, "forced"))
        return error_reason(err, ERR_INVALID, REASON_FIELD("mode"),
                            "`mode` must be gentle or forced");
    return set_status(call, "node.drain", "draining", mode, err);
}

int undrain_node(struct call *call, struct error *err)
{
    return set_status(call, "node.undrain", "active", NULL, err);
}

int terminate_node(struct call *call, struct error *err)
{
    return set_status(call, "node.terminate", "terminated", NULL, err);
}
