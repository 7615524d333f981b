/* The handlers that the route table names, by file, and the little that they share. */
#pragma once

#include "core/sandbox.h"
#include "dialect/proxy_head.h"
#include "native/page.h"

typedef int handler(struct call *call, struct error *err);

/* meta.c */
handler get_health, get_readiness, get_llms_txt, get_openapi_supported, get_openapi,
    get_openapi_full;

/* accounts.c */
handler log_in, get_me, log_out, create_api_key, list_api_keys, delete_api_key;

/* sandboxes.c */
handler create_sandbox, list_sandboxes, get_sandbox;
/* A page of those that the query asks for; of every organization if `org_id` is NULL. */
int reply_sandboxes(struct call *call, const char *org_id, struct error *err);
json_t *render_size(struct sandbox_size size);
/* {size_bytes, durable, durable_at, upload_problem} */
json_t *render_storage(struct capture_info capture);

/* actions.c */
handler submit_action, set_timeout;
/* Returns 0. */
int reply_accepted(struct call *call, const struct accepted *accepted);

/* snapshots.c */
handler list_snapshots, get_snapshot, delete_snapshot;

/* egress.c */
handler get_network_policy, get_egress_events, check_egress, suggest_egress, get_egress_deny,
    set_egress_deny, get_template_defaults, set_template_defaults, get_egress_ca, rotate_egress_ca;

/* stats.c */
handler get_stats, stream_metrics;

/* operations.c */
handler get_operation, get_operation_events, stream_lifecycle_events;
json_t *render_operation(const PGresult *rows, int row);

/* sessions.c */
handler create_command, attach_process, create_process_session, list_sessions, get_session,
    revoke_session, renew_session;

/* attach.c */
handler stream_session_events;

/* output.c */
/* Runs or rejoins the session's process and responds with its events, led by a `command` event if
 * there is a handle. `accepted` is the session's row if this request has made it, or NULL. Fails
 * only before it has responded. */
int stream_output(struct call *call, const char *session_id, const char *token,
                  int64_t last_event_id, const PGresult *accepted, json_t *handle,
                  struct error *err);

/* processes.c */
handler list_processes, get_process, signal_process, kill_process;
/* "exited", "signaled", "timed_out" or "unknown". */
const char *exit_status_name(const Guest__Exit *exit);

/* catalog.c */
handler list_templates, get_template;

/* nodes.c */
handler list_nodes, get_node;
