/* Where a secret lies in an outside store, and which such places the operator permits. */
#pragma once

#include "base/error.h"

#define PROVIDER_AWS "aws_secrets_manager"
#define PROVIDER_VAULT "vault"
#define REGION_SIZE 32

/* Fails with ERR_INVALID. One that passes can be put in a URL or in JSON as it is, and a store
 * reads it as no other. */
int locator_check(const char *provider, const char *locator, struct error *err);

/* Of an ARN that has passed. */
void locator_region(const char *arn, char out[REGION_SIZE]);

/* The list is SPACE_SECRET_LOCATORS. None of these needs anything checked beforehand. */
int locator_check_list(const char *list, struct error *err);
bool locator_is_permitted(const char *list, const char *org_id, const char *provider,
                          const char *locator);
/* Whether it is permitted, and every entry for it that has hosts has this one, which is a canonical
 * name or a wildcard. */
bool locator_may_go_to(const char *list, const char *org_id, const char *provider,
                       const char *locator, const char *host);
