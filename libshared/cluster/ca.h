/* The cluster's CA, which signs the services' certificates. It is not the CA that intercepts
 * guests' TLS. It is a keyset: tls.crt and tls.key sign, and ca.crt has every root that the cluster
 * trusts. Nothing here yields. */
#pragma once

#include "rpc/keyset.h"

/* The services of a node, in the order in which a join names their keys. */
#define NODE_ROLE_COUNT 3
extern const enum peer_role node_roles[NODE_ROLE_COUNT];

/* On the curve P-256. The caller owns it. */
EVP_PKEY *ca_new_key(void);

/* Both fill a zeroed keyset, which needs freeing even after a failure. */
int ca_generate(struct keyset *ca, struct error *err);
int ca_load(const char *dir, struct keyset *ca, struct error *err);

/* Appends, in PEM, a certificate for the peer's role, node and time of enrollment, and whatever
 * leads from it to a root. */
int ca_issue(const struct keyset *ca, const struct peer *peer, EVP_PKEY *key, int64_t life_s,
             struct buf *out, struct error *err);

/* Whether half of the certificate's life is over, or another CA signed it. */
bool ca_is_due(const struct keyset *ca, X509 *certificate);
