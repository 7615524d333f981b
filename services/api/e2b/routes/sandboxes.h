/* The handlers that sandboxes.def names. */
#pragma once

#include "e2b/call.h"

typedef int e2b_sandbox_handler(struct e2b_call *call, struct error *err);

e2b_sandbox_handler e2b_create_sandbox, e2b_create_sandbox_v2, e2b_fork_sandbox, e2b_get_sandbox,
    e2b_kill_sandbox, e2b_list_sandboxes;
e2b_sandbox_handler e2b_set_timeout, e2b_set_retention, e2b_pause_sandbox, e2b_connect_sandbox;
e2b_sandbox_handler e2b_create_snapshot, e2b_list_snapshots;
e2b_sandbox_handler e2b_get_metrics, e2b_get_logs;
e2b_sandbox_handler e2b_get_openapi;

/* Fields that several routes share. */
#define E2B_NEW_SANDBOX                                                                     \
    "templateID* timeout cpuCount memoryMB metadata envVars allow_internet_access network " \
    "autoPause autoPauseMemory autoResume pausedRetentionSeconds volumeMounts"
#define E2B_ANY_SANDBOX "sandboxID* templateID* alias clientID* envdVersion* cpuCount* memoryMB* "
#define E2B_HANDLE E2B_ANY_SANDBOX "envdAccessToken* trafficAccessToken domain"
#define E2B_LISTED                                                                \
    E2B_ANY_SANDBOX "state* startedAt* endAt* diskSizeMB* metadata volumeMounts " \
                    "pausedRetentionSeconds* expiresAt* envdUnresponsiveAtPause"
