/* The handlers that secrets.def names. */
#pragma once

#include "e2b/call.h"

int e2b_create_secret(struct e2b_call *call, struct error *err);
int e2b_list_secrets(struct e2b_call *call, struct error *err);
int e2b_get_secret(struct e2b_call *call, struct error *err);
int e2b_update_secret(struct e2b_call *call, struct error *err);
int e2b_delete_secret(struct e2b_call *call, struct error *err);

#define E2B_SECRET_FIELDS                                                                    \
    "secretID* name* currentVersion* metadata* createdAt* updatedAt* randomizedPlaceholder " \
    "placeholder"
