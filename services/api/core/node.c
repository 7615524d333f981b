#include "core/node.h"

#include "base/text.h"
#include "core/core.h"
#include "node.pb-c.h"
#include "rpc/peer.h"

#include <string.h>

struct node {
    char *route;
    struct rpc_channel *channel;
    int64_t used_at;
    struct node *next;
};

static struct node *nodes;

static struct node *add_node(const char *route)
{
    AUTO_FREE char *name = xstrndup(route, strcspn(route, "\n"));
    struct node *node = xmalloc(sizeof(*node));
    *node = (struct node){
        .route = xstrdup(route),
        .channel =
            rpc_channel_open_node(route + strlen(name) + 1, &node__vm_manager__descriptor, name),
        .next = nodes,
    };
    return nodes = node;
}

struct rpc_channel *node_channel(const char *route)
{
    struct node *node = nodes;
    while (node && !text_equal(node->route, route))
        node = node->next;
    node = node ?: add_node(route);
    node->used_at = clock_ms();
    return node->channel;
}

size_t node_close_channels(int64_t used_before)
{
    size_t count = 0;
    for (struct node **link = &nodes, *node; (node = *link);) {
        if (node->used_at >= used_before) {
            link = &node->next;
            continue;
        }
        *link = node->next;
        rpc_channel_close(node->channel);
        free(node->route);
        free(node);
        count++;
    }
    return count;
}

bool node_is_away(int code)
{
    /* A vm-manager that stops cancels its calls, and a new epoch closes the agent's. */
    return code == ERR_UNAVAILABLE || code == ERR_CLOSED || code == ERR_TIMEOUT ||
           code == ERR_CANCELED || code == ERR_STALE || code == ERR_BUSY;
}

bool node_is_ahead(const struct error *err)
{
    return err->code == ERR_CONFLICT && text_equal(err->reason, "sandbox_not_running");
}

int node_agent_outdated(struct error *err)
{
    return error_reason(err, ERR_PRECONDITION, REASON_AGENT_OUTDATED,
                        "the sandbox's agent is from before this feature: stop the sandbox "
                        "and start it again, which keeps its disk");
}

int node_error(struct error *err)
{
    if (coro_is_canceled())
        return wait_error(err, ERR_CANCELED, "call the node");
    if (node_is_away(err->code))
        return error_reason(err, ERR_UNAVAILABLE, REASON_NODE_AWAY,
                            "the sandbox cannot be reached: its node or its guest does not answer");
    /* An old node gives the same code, and released agents give no reason. */
    if (err->code == ERR_UNSUPPORTED && strstr(err->message, "agent does not know"))
        return node_agent_outdated(err);

    text_sanitize(err->message);
    if (!text_is_made_of(err->reason, TEXT_LOWER "_", sizeof(err->reason)))
        err->reason[0] = '\0';
    switch (err->code) {
    case ERR_INVALID:
    case ERR_FORBIDDEN:
    case ERR_NOT_FOUND:
    case ERR_CONFLICT:
    case ERR_PRECONDITION:
    case ERR_LIMIT:
    case ERR_CAPACITY:
        return err->code;
    case ERR_TOO_LARGE:
        return error_set(err, ERR_INVALID, "%s", err->message);
    default:
        return error_set(err, ERR_PROTOCOL, "the sandbox failed to answer: %s", err->message);
    }
}
