/* Between the text of E2B's network options and ours. Nothing here yields, and each parser fails
 * with ERR_INVALID, naming the field. */
#pragma once

#include "json/json.h"

/* `network` may be NULL. `internet` is the request's allow_internet_access, or NULL. Gives a
 * canonical policy, and appends to `values` what header_rules_parse() does. */
int network_options_policy(const json_t *network, const json_t *internet, json_t *values,
                           json_t **ret, struct error *err);

/* Gives the stored form of who reaches the ports, and how:
 * {version: 1, public, skips_loopback?, host_mask?, tls_ports?: [port]}. */
int network_options_ingress(const json_t *network, json_t **ret, struct error *err);

/* The Host for the server at this port, which the caller frees, or NULL for the client's. */
char *ingress_host(const json_t *ingress, int port);
bool ingress_has_tls(const json_t *ingress, int port);
bool ingress_skips_loopback(const json_t *ingress);
