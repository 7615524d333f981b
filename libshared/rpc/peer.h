/* Who is at the other end of a call.
 *
 * A certificate names its holder by one DNS name, which need not resolve:
 *
 *     broker.spaceport.internal                 a service of the control plane, or "operator"
 *     gateway.NODE.node.spaceport.internal      a service of the node named NODE
 *
 * A unix socket is guarded by its directory, and TCP without TLS by nothing: their callers are
 * ROLE_UNCHECKED, and may call all that access.def lists. */
#pragma once

#include "base/error.h"

#include <protobuf-c/protobuf-c.h>

#define PEER_NODE_MAX 128
#define PEER_NAME_SIZE (PEER_NODE_MAX + 48)

enum peer_role {
    ROLE_ANONYMOUS, /* TLS, with no certificate */
    ROLE_UNCHECKED,
    ROLE_API,
    ROLE_SCHEDULER,
    ROLE_BROKER,
    ROLE_OPERATOR,
    ROLE_VM_MANAGER,
    ROLE_STORE,
    ROLE_GATEWAY,
    ROLE_COUNT
};

struct peer {
    enum peer_role role;
    char node[PEER_NODE_MAX + 1]; /* empty unless the role is one of a node's */
    /* When the holder was let in, which a renewal by the cluster's CA does not change. */
    int64_t enrolled_unix_ms;
    int64_t expires_unix_ms;
};

const char *peer_role_name(enum peer_role role);
bool peer_role_is_on_node(enum peer_role role);
/* Only the roles that certificates have. */
bool peer_role_parse(const char *name, enum peer_role *ret);
int peer_check_node_name(const char *node, struct error *err);

/* To and from the DNS name, which gives the role and the node. */
void peer_format(const struct peer *peer, char out[PEER_NAME_SIZE]);
bool peer_parse(const char *name, struct peer *ret);
bool peer_is_same(const struct peer *a, const struct peer *b);

struct rpc_exchange;

/* Valid while the handler runs. access.def has already let it call the method. */
const struct peer *rpc_caller(const struct rpc_exchange *exchange);
/* Fails with ERR_FORBIDDEN unless the caller is a service of that node, or ROLE_UNCHECKED. */
int rpc_check_node(const struct rpc_exchange *exchange, const char *node, struct error *err);
/* The server that took the call. */
struct rpc_server *rpc_server_of(const struct rpc_exchange *exchange);
/* What this process's certificate says; ROLE_UNCHECKED if it has none. */
const struct peer *rpc_self(void);

/* rpc_channel_open() for a service of another machine, which in TLS must prove to be that node's.
 * rpc_channel_open() itself expects the control plane, or this process's own node. */
struct rpc_channel *rpc_channel_open_node(const char *address,
                                          const ProtobufCServiceDescriptor *service,
                                          const char *node);

/* Asks `admit`, which may yield, before each call from a node; NULL ends that. */
void rpc_admit_nodes_with(int (*admit)(const struct peer *peer, struct error *err));
/* Asks `revoked_unix_ms`, which must not yield, before each call to a node; NULL ends that. A
 * server that was enrolled at that time or before is not connected to. */
void rpc_distrust_nodes_with(int64_t (*revoked_unix_ms)(const char *node));
