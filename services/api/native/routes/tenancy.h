/* The handlers for organizations, projects, users, quotas and the audit log. */
#pragma once

#include "native/handlers.h"

/* accounts.c */
handler change_password;
