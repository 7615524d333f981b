#include "native/routes.h"

#include "native/body.h"
#include "native/handlers.h"
#include "native/routes/builds.h"
#include "native/routes/credentials.h"
#include "native/routes/files.h"
#include "native/routes/images.h"
#include "native/routes/nodes.h"
#include "native/routes/ports.h"
#include "native/routes/templates.h"
#include "native/routes/tenancy.h"
#include "native/routes/terminals.h"
#include "native/routes/volumes.h"
#include "native/routes/watches.h"

#define SANDBOX "/v1/sandboxes/{sandbox_id}"
#define ADMIN "/admin/api/v1"
#define PAGE "limit cursor"
#define SSE "text/event-stream"
#define OPERATION(name) .status = 202, .response = "Accepted", .needs_key = true, .verb = name
#define AUDITED(name) .action = (name), .audits_itself = true
/* POST {sb}:name */
#define ACTION(name, tier, summary, ...)                                                        \
    {                                                                                           \
        "POST", SANDBOX ":" name, name "_sandbox", submit_action, ACCESS_MEMBER, tier, summary, \
            OPERATION(name), __VA_ARGS__                                                        \
    }

const struct route routes[] = {
    {"GET", "/healthz", "get_health", get_health, ACCESS_OPEN, TIER_FULL,
     "Whether the process is alive.", .status = 200, .media_type = "text/plain"},
    {"GET", "/readyz", "get_readiness", get_readiness, ACCESS_OPEN, TIER_FULL,
     "Whether to send it requests: 503 while it starts or drains.", .status = 200,
     .other_status = 503, .media_type = "text/plain"},
    {"GET", "/llms.txt", "get_llms_txt", get_llms_txt, ACCESS_OPEN, TIER_FULL,
     "A short guide to the API.", .status = 200, .media_type = "text/plain"},
    {"GET", "/openapi-m1.json", "get_openapi_supported", get_openapi_supported, ACCESS_OPEN,
     TIER_FULL, "OpenAPI for the supported routes.", .status = 200, .response = "Document"},
    {"GET", "/openapi.json", "get_openapi", get_openapi, ACCESS_OPEN, TIER_FULL,
     "OpenAPI for the supported and incubating routes.", .status = 200, .response = "Document"},
    {"GET", "/openapi-full.json", "get_openapi_full", get_openapi_full, ACCESS_MEMBER, TIER_FULL,
     "OpenAPI for every route.", .status = 200, .response = "Document"},

    {"POST", "/auth/v1/sessions", "log_in", log_in, ACCESS_OPEN, TIER_FULL,
     "Log in, for a token that lasts 7 days.", .status = 200, .request = "Credentials",
     .response = "Login"},
    {"GET", "/auth/v1/me", "get_me", get_me, ACCESS_MEMBER, TIER_FULL,
     "The caller's user and organization.", .status = 200, .response = "Me"},
    {"DELETE", "/auth/v1/session", "log_out", log_out, ACCESS_MEMBER, TIER_FULL,
     "Revoke the login token that makes the call.", .status = 204},

    {"POST", "/v1/sandboxes", "create_sandbox", create_sandbox, ACCESS_MEMBER, TIER_SUPPORTED,
     "Create a sandbox.", .status = 202, .request = "CreateSandbox", .response = "Accepted",
     .parameters = "X-Space-Egress-Profiles X-Space-Project", .takes_rules = true,
     .needs_key = true},
    {"GET", "/v1/sandboxes", "list_sandboxes", list_sandboxes, ACCESS_MEMBER, TIER_SUPPORTED,
     "List sandboxes, newest first.", .status = 200, .response = "SandboxPage",
     .parameters = PAGE " state template name metadata X-Space-Project"},
    {"GET", SANDBOX, "get_sandbox", get_sandbox, ACCESS_MEMBER, TIER_SUPPORTED, "Get a sandbox.",
     .status = 200, .response = "Sandbox"},
    {"DELETE", SANDBOX, "delete_sandbox", submit_action, ACCESS_MEMBER, TIER_SUPPORTED,
     "Delete a sandbox.", OPERATION("delete")},
    {"PATCH", SANDBOX, "update_sandbox", submit_action, ACCESS_MEMBER, TIER_INCUBATING,
     "Change its name, metadata, network policy, idle rules, or the size that it next starts with.",
     OPERATION("update"), .request = "UpdateSandbox", .takes_rules = true, .parse = body_update},
    {"POST", SANDBOX ":set_timeout", "set_sandbox_timeout", set_timeout, ACCESS_MEMBER,
     TIER_INCUBATING, "Set its idle timeout, and restart that clock.", .status = 200,
     .request = "SetTimeout", .response = "Timeout", .needs_key = true},
    {"GET", SANDBOX "/stats", "get_stats", get_stats, ACCESS_MEMBER, TIER_INCUBATING,
     "What a running sandbox uses.", .status = 200, .response = "Stats"},
    {"GET", SANDBOX "/metrics-stream", "stream_metrics", stream_metrics, ACCESS_MEMBER, TIER_FULL,
     "Stream its stats, once a second while it runs.", .status = 200, .media_type = SSE},

    ACTION("pause", TIER_SUPPORTED, "Halt it, and keep it in memory.", ),
    ACTION("resume", TIER_INCUBATING, "Let a paused sandbox run on.", ),
    ACTION("suspend", TIER_SUPPORTED, "Save its memory, processes and disk, and free its VM.",
           .request = "Suspend", .body = BODY_ADDED, .parse = body_suspend),
    ACTION("restore", TIER_INCUBATING, "Let a suspended sandbox run on.", ),
    ACTION("wake", TIER_SUPPORTED, "Resume or restore it, whichever applies.", ),
    ACTION("stop", TIER_INCUBATING, "Flush and keep its disk, and end its processes.", ),
    ACTION("kill", TIER_INCUBATING, "Stop it without flushing.", ),
    ACTION("start", TIER_INCUBATING, "Boot a stopped sandbox's disk.", ),
    ACTION("fork", TIER_INCUBATING, "Make running copies of it: memory, processes and disk.",
           .request = "Fork", .body = BODY_OPTIONAL, .parse = body_fork),
    ACTION("checkpoint", TIER_INCUBATING, "Save a state on its node, to roll back to.",
           .request = "Checkpoint", .body = BODY_ADDED, .parse = body_checkpoint),
    ACTION("rollback", TIER_INCUBATING, "Go back to a checkpoint or snapshot.",
           .request = "Rollback", .parse = body_rollback),
    ACTION("enable_snapshots", TIER_INCUBATING, "Take snapshots of it periodically.",
           .request = "SnapshotSchedule", .body = BODY_ADDED, .parse = body_schedule),
    ACTION("disable_snapshots", TIER_INCUBATING, "Take no more periodic snapshots.", ),

    {"POST", SANDBOX "/snapshots", "create_snapshot", submit_action, ACCESS_MEMBER, TIER_INCUBATING,
     "Take a snapshot, which outlives the sandbox.", OPERATION("snapshot"),
     .request = "CreateSnapshot", .body = BODY_OPTIONAL, .parse = body_snapshot},
    {"GET", SANDBOX "/snapshots", "list_sandbox_snapshots", list_snapshots, ACCESS_MEMBER,
     TIER_INCUBATING, "List its snapshots, newest first.", .status = 200,
     .response = "SnapshotPage", .parameters = PAGE " label snapshot_kind"},
    {"GET", SANDBOX "/snapshots/{snapshot_id}", "get_sandbox_snapshot", get_snapshot, ACCESS_MEMBER,
     TIER_INCUBATING, "Get one of its snapshots.", .status = 200, .response = "Snapshot"},
    {"GET", "/v1/snapshots", "list_snapshots", list_snapshots, ACCESS_MEMBER, TIER_INCUBATING,
     "List the organization's snapshots, newest first.", .status = 200, .response = "SnapshotPage",
     .parameters = PAGE " label snapshot_kind snapshot_sandbox X-Space-Project"},
    {"GET", "/v1/snapshots/{snapshot_id}", "get_snapshot", get_snapshot, ACCESS_MEMBER,
     TIER_INCUBATING, "Get a snapshot.", .status = 200, .response = "Snapshot"},
    {"DELETE", "/v1/snapshots/{snapshot_id}", "delete_snapshot", delete_snapshot, ACCESS_MEMBER,
     TIER_INCUBATING, "Delete a snapshot or checkpoint.", .status = 204},

    {"GET", SANDBOX "/network-policy", "get_network_policy", get_network_policy, ACCESS_MEMBER,
     TIER_INCUBATING, "Its network policy, or its template's; 404 if there is none.", .status = 200,
     .response = "NetworkPolicy"},
    {"GET", SANDBOX "/egress-events", "get_egress_events", get_egress_events, ACCESS_MEMBER,
     TIER_INCUBATING, "What was allowed and denied, oldest first, as a page or a stream.",
     .status = 200, .response = "EgressEventPage", .parameters = PAGE " Last-Event-ID",
     .media_type = SSE},
    {"POST", SANDBOX "/egress-check", "check_egress", check_egress, ACCESS_MEMBER, TIER_INCUBATING,
     "The rule that decides a URL. Nothing is looked up or sent.", .status = 200,
     .request = "EgressCheck", .response = "EgressVerdict"},
    {"GET", SANDBOX "/egress-suggestion", "suggest_egress", suggest_egress, ACCESS_MEMBER,
     TIER_INCUBATING, "The smallest policy for what it has tried.", .status = 200,
     .response = "EgressSuggestion"},
    {"GET", "/v1/egress/ca", "get_egress_ca", get_egress_ca, ACCESS_MEMBER, TIER_INCUBATING,
     "The certificates of the CA that intercepts TLS.", .status = 200, .response = "EgressCa"},

    {"GET", "/v1/operations/{operation_id}", "get_operation", get_operation, ACCESS_MEMBER,
     TIER_SUPPORTED, "Get an operation.", .status = 200, .response = "Operation"},
    {"GET", "/v1/operations/{operation_id}/events", "get_operation_events", get_operation_events,
     ACCESS_MEMBER, TIER_INCUBATING, "An operation's events, as a page or a stream.", .status = 200,
     .response = "OperationEventPage", .parameters = PAGE " Last-Event-ID", .media_type = SSE},
    {"GET", SANDBOX "/lifecycle-events", "stream_lifecycle_events", stream_lifecycle_events,
     ACCESS_MEMBER, TIER_FULL,
     "The events of all of a sandbox's operations: a stream, or with `limit` a page.",
     .status = 200, .response = "OperationEventPage", .parameters = PAGE " Last-Event-ID",
     .media_type = SSE},

    {"POST", SANDBOX "/commands", "create_command", create_command, ACCESS_MEMBER, TIER_SUPPORTED,
     "Prepare a command, which its first reader starts; or run it and stream its events.",
     .status = 201, .request = "CreateCommand", .response = "Command",
     .parameters = "Last-Event-ID", .media_type = SSE, .needs_key = true},
    {"GET", "/v1/sessions/{session_id}/events", "stream_session_events", stream_session_events,
     ACCESS_ATTACH, TIER_SUPPORTED, "Stream a command's events, from the data plane.",
     .status = 200, .parameters = "Last-Event-ID", .media_type = SSE},

    {"GET", SANDBOX "/processes", "list_processes", list_processes, ACCESS_MEMBER, TIER_SUPPORTED,
     "List running processes.", .status = 200, .response = "ProcessPage", .parameters = PAGE},
    {"GET", SANDBOX "/processes/{process_id}", "get_process", get_process, ACCESS_MEMBER,
     TIER_SUPPORTED, "Get a running or finished process.", .status = 200, .response = "Process"},
    {"POST", SANDBOX "/processes/{process_id}:signal", "signal_process", signal_process,
     ACCESS_MEMBER, TIER_SUPPORTED, "Signal a process's group.", .status = 200, .request = "Signal",
     .response = "Ok"},
    {"POST", SANDBOX "/processes/{process_id}:kill", "kill_process", kill_process, ACCESS_MEMBER,
     TIER_SUPPORTED, "Kill a process and all that it started.", .status = 200, .response = "Ok"},
    {"POST", SANDBOX "/processes/{process_id}:attach", "attach_process", attach_process,
     ACCESS_MEMBER, TIER_INCUBATING,
     "Get a handle on a process that exists, such as one that a fork's child has inherited.",
     .status = 201, .response = "Command", .parameters = "Last-Event-ID", .media_type = SSE,
     .needs_key = true},

    {"POST", SANDBOX "/process-sessions", "create_process_session", create_process_session,
     ACCESS_MEMBER, TIER_INCUBATING, "Prepare a command, and get it as a session.", .status = 201,
     .request = "CreateCommand", .response = "Session", .needs_key = true},
    {"GET", SANDBOX "/sessions", "list_sessions", list_sessions, ACCESS_MEMBER, TIER_INCUBATING,
     "List sessions, newest first.", .status = 200, .response = "SessionPage",
     .parameters = PAGE " kind"},
    {"GET", SANDBOX "/sessions/{session_id}", "get_session", get_session, ACCESS_MEMBER,
     TIER_INCUBATING, "Get a session.", .status = 200, .response = "Session"},
    {"DELETE", SANDBOX "/sessions/{session_id}", "revoke_session", revoke_session, ACCESS_MEMBER,
     TIER_INCUBATING, "Revoke a session; its process lives on.", .status = 200,
     .response = "Session"},
    {"POST", SANDBOX "/sessions/{session_id}:renew", "renew_session", renew_session, ACCESS_MEMBER,
     TIER_INCUBATING, "Get another attach token for a session.", .status = 200,
     .response = "Session"},

    {"GET", "/v1/templates", "list_templates", list_templates, ACCESS_MEMBER, TIER_INCUBATING,
     "List templates.", .status = 200, .response = "TemplatePage", .parameters = PAGE},
    {"GET", "/v1/templates/{template_name}", "get_template", get_template, ACCESS_MEMBER,
     TIER_INCUBATING, "Get a template.", .status = 200, .response = "Template"},

    {"POST", ADMIN "/orgs/{org_id}/api-keys", "create_api_key", create_api_key, ACCESS_ADMIN,
     TIER_FULL, "Create an API key; its secret is shown once.", .status = 201,
     .request = "CreateApiKey", .response = "NewApiKey", AUDITED("api_key.create")},
    {"GET", ADMIN "/orgs/{org_id}/api-keys", "list_api_keys", list_api_keys, ACCESS_ADMIN,
     TIER_FULL, "List API keys.", .status = 200, .response = "ApiKeyList"},
    {"DELETE", ADMIN "/orgs/{org_id}/api-keys/{key_id}", "delete_api_key", delete_api_key,
     ACCESS_ADMIN, TIER_FULL, "Delete an API key.", .status = 204, AUDITED("api_key.revoke")},
    {"GET", ADMIN "/orgs/{org_id}/egress-deny", "get_egress_deny", get_egress_deny, ACCESS_ADMIN,
     TIER_FULL, "The rules that no policy in the organization can override.", .status = 200,
     .response = "EgressDeny"},
    {"PUT", ADMIN "/orgs/{org_id}/egress-deny", "set_egress_deny", set_egress_deny, ACCESS_ADMIN,
     TIER_FULL, "Replace those rules, in running sandboxes too.", .status = 200,
     .request = "SetEgressDeny", .response = "EgressDeny", .takes_rules = true,
     .action = "egress_deny.update"},
    {"GET", ADMIN "/templates/{template_name}", "get_template_defaults", get_template_defaults,
     ACCESS_ADMIN, TIER_FULL, "The organization's defaults for a template.", .status = 200,
     .response = "TemplateDefaults"},
    {"PATCH", ADMIN "/templates/{template_name}", "set_template_defaults", set_template_defaults,
     ACCESS_ADMIN, TIER_FULL, "Change those defaults; null clears one.", .status = 200,
     .request = "SetTemplateDefaults", .response = "TemplateDefaults", .parameters = "shared",
     .takes_rules = true, .action = "template_defaults.update"},
    {"POST", ADMIN "/egress/ca:rotate", "rotate_egress_ca", rotate_egress_ca, ACCESS_ADMIN,
     TIER_FULL, "Put a new interception CA in use.", .status = 200, .request = "RotateCa",
     .body = BODY_OPTIONAL, .response = "EgressCa", .needs_key = true,
     .platform_role = PLATFORM_OPERATOR, .action = "ca.rotate"},
    {"GET", ADMIN "/nodes", "list_nodes", list_nodes, ACCESS_ADMIN, TIER_FULL, "List nodes.",
     .status = 200, .response = "NodePage", .parameters = PAGE, .platform_role = PLATFORM_OBSERVER},
    {"GET", ADMIN "/nodes/{node_id}", "get_node", get_node, ACCESS_ADMIN, TIER_FULL, "Get a node.",
     .status = 200, .response = "Node", .platform_role = PLATFORM_OBSERVER},

#include "native/routes/builds.def"
#include "native/routes/credentials.def"
#include "native/routes/files.def"
#include "native/routes/images.def"
#include "native/routes/nodes.def"
#include "native/routes/ports.def"
#include "native/routes/templates.def"
#include "native/routes/tenancy.def"
#include "native/routes/terminals.def"
#include "native/routes/volumes.def"
#include "native/routes/watches.def"
    {0},
};

const struct refusal refusals[] = {
    {"GET", SANDBOX "/process-execution", .feature = "recovery mode", .is_not_found = true},
    {"POST", SANDBOX "/recovery-commands", .feature = "recovery mode", .is_not_found = true},
    {NULL, ADMIN "/templates/{name}/base-snapshot-policy", .feature = "base snapshot policies"},
    {NULL, ADMIN "/node-groups/*", .feature = "groups of nodes"},
    {0},
};
