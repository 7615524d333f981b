#include "rpc/peer.h"

#include "base/mem.h"
#include "base/text.h"

#include <string.h>

#define DOMAIN ".spaceport.internal"
#define NODE_DOMAIN ".node" DOMAIN
#define LABEL_MAX 63

static const char *const role_names[ROLE_COUNT] = {
    [ROLE_ANONYMOUS] = "anonymous",   [ROLE_UNCHECKED] = "unchecked", [ROLE_API] = "api",
    [ROLE_SCHEDULER] = "scheduler",   [ROLE_BROKER] = "broker",       [ROLE_OPERATOR] = "operator",
    [ROLE_VM_MANAGER] = "vm-manager", [ROLE_STORE] = "store",         [ROLE_GATEWAY] = "gateway",
};

const char *peer_role_name(enum peer_role role)
{
    return role_names[role];
}

bool peer_role_is_on_node(enum peer_role role)
{
    return role >= ROLE_VM_MANAGER;
}

bool peer_role_parse(const char *name, enum peer_role *ret)
{
    for (enum peer_role role = ROLE_API; role < ROLE_COUNT; role++) {
        if (text_equal(name, role_names[role])) {
            *ret = role;
            return true;
        }
    }
    return false;
}

static bool is_node_name(const char *node)
{
    if (!text_is_made_of(node, TEXT_LOWER TEXT_DIGITS ".-", PEER_NODE_MAX))
        return false;
    for (const char *label = node;;) {
        size_t length = strcspn(label, ".");
        if (length == 0 || length > LABEL_MAX || label[0] == '-' || label[length - 1] == '-')
            return false;
        if (!label[length])
            return true;
        label += length + 1;
    }
}

int peer_check_node_name(const char *node, struct error *err)
{
    if (is_node_name(node))
        return 0;
    return error_set(err, ERR_INVALID,
                     "a node's name is a host name of at most %d lowercase letters, digits, dots "
                     "and inner hyphens",
                     PEER_NODE_MAX);
}

void peer_format(const struct peer *peer, char out[PEER_NAME_SIZE])
{
    if (peer_role_is_on_node(peer->role))
        text_format(out, PEER_NAME_SIZE, "%s.%s" NODE_DOMAIN, role_names[peer->role], peer->node);
    else
        text_format(out, PEER_NAME_SIZE, "%s" DOMAIN, role_names[peer->role]);
}

bool peer_parse(const char *name, struct peer *ret)
{
    struct peer peer = {0};
    const char *rest = strchrnul(name, '.');
    AUTO_FREE char *role = xstrndup(name, rest - name);
    if (!peer_role_parse(role, &peer.role))
        return false;

    if (peer_role_is_on_node(peer.role)) {
        size_t length = strlen(rest), around = strlen("." NODE_DOMAIN);
        if (length <= around || length - around > PEER_NODE_MAX)
            return false;
        memcpy(peer.node, rest + 1, length - around);
        if (!is_node_name(peer.node) || !text_equal(rest + 1 + length - around, NODE_DOMAIN))
            return false;
    } else if (!text_equal(rest, DOMAIN)) {
        return false;
    }
    *ret = peer;
    return true;
}

bool peer_is_same(const struct peer *a, const struct peer *b)
{
    return a->role == b->role && text_equal(a->node, b->node);
}
