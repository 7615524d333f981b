/* The handlers for secrets. */
#pragma once

#include "native/handlers.h"

int create_credential(struct call *call, struct error *err);
int list_credentials(struct call *call, struct error *err);
int get_credential(struct call *call, struct error *err);
int rotate_credential(struct call *call, struct error *err);
int revoke_credential(struct call *call, struct error *err);
int create_credential_reference(struct call *call, struct error *err);
int delete_credential_reference(struct call *call, struct error *err);
