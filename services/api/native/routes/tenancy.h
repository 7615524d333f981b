/* The handlers for organizations, projects, users, quotas and the audit log. */
#pragma once

#include "native/handlers.h"

/* accounts.c */
handler change_password;

/* tenants.c */
handler create_org, list_orgs, get_org, update_org, delete_org, create_project, list_projects,
    get_project, update_project, delete_project, set_project_member, get_own_quota, get_quota,
    set_quota;

/* users.c */
handler create_user, list_users, get_user, update_user, delete_user;

/* oversight.c */
handler list_all_sandboxes, list_all_operations, list_audit_events, export_audit_events;
