# promtool test rules deploy/monitoring/alerts_test.yaml
# In each case the trouble starts after minute 20, and the alert fires by minute 55.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="spaceport",service="api",instance="1"}', values: 1x29 0x30}
      - {series: 'up{job="spaceport",service="api",instance="2"}', values: 1x60}
      - {series: 'up{job="spaceport",service="scheduler"}', values: 1x29 stale}
      - {series: 'up{job="spaceport",service="broker"}', values: 1x60}
    alert_rule_test:
      - {alertname: SpaceportServiceAbsent, eval_time: 20m}
      - alertname: SpaceportServiceAbsent
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical, service: scheduler}
            exp_annotations: {summary: "No scheduler answers."}
  - interval: 1m
    input_series:
      - {series: 'up{job="spaceport",service="store",node="a"}', values: 1x17 0 0 0 1x8 0x30}
      - {series: 'up{job="other"}', values: 0x60}
    alert_rule_test:
      - {alertname: SpaceportServiceDown, eval_time: 20m}
      - alertname: SpaceportServiceDown
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, job: spaceport, service: store, node: a}
            exp_annotations: {summary: "The store on a does not answer."}
  - interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="spaceport",service="api",node="a"}', values: 1x9 2x29 3x4 4x4 5x10}
    alert_rule_test:
      - {alertname: SpaceportServiceRestarting, eval_time: 20m}
      - alertname: SpaceportServiceRestarting
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, job: spaceport, service: api, node: a}
            exp_annotations: {summary: "The api on a keeps restarting."}
  - interval: 1m
    input_series:
      - {series: 'space_api_requests_total{status="200"}', values: 0+100x60}
      - {series: 'space_api_requests_total{status="404"}', values: 0+100x60}
      - {series: 'space_api_requests_total{status="503"}', values: 0x29 20+20x30}
    alert_rule_test:
      - {alertname: SpaceportApiErrors, eval_time: 20m}
      - alertname: SpaceportApiErrors
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Over 5% of API requests get a 5xx."}
  - interval: 1m
    input_series:
      - {series: 'space_operation_seconds_count{verb="create",outcome="succeeded"}', values: 0+100x60}
      - {series: 'space_operation_seconds_count{verb="refused",outcome="failed"}', values: 0+100x60}
      - {series: 'space_operation_seconds_count{verb="create",outcome="failed"}', values: 0x29 20+20x30}
    alert_rule_test:
      - {alertname: SpaceportOperationsFailing, eval_time: 20m}
      - alertname: SpaceportOperationsFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, verb: create}
            exp_annotations: {summary: "Over 10% of the attempts at create do not succeed."}
  - interval: 1m
    input_series:
      - {series: 'space_operation_seconds_bucket{verb="create",le="1"}', values: 0+100x29 2900x30}
      - {series: 'space_operation_seconds_bucket{verb="create",le="5"}', values: 0+100x60}
      - {series: 'space_operation_seconds_bucket{verb="create",le="+Inf"}', values: 0+100x60}
    alert_rule_test:
      - {alertname: SpaceportCreatesSlow, eval_time: 20m}
      - alertname: SpaceportCreatesSlow
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "One create in twenty takes over 2 s."}
  - interval: 1m
    input_series:
      - {series: 'space_db_query_seconds_count{service="api",result="conflict"}', values: 0+100x60}
      - {series: 'space_db_query_seconds_count{service="api",result="unavailable"}', values: 0x29 20+20x30}
    alert_rule_test:
      - {alertname: SpaceportDatabaseFailing, eval_time: 20m}
      - alertname: SpaceportDatabaseFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical, service: api}
            exp_annotations: {summary: "The api cannot use PostgreSQL."}
  - interval: 1m
    input_series:
      - {series: 'space_redis_disconnects_total{service="api"}', values: 0x9 3x19 5+2x30}
    alert_rule_test:
      - {alertname: SpaceportRedisUnsteady, eval_time: 20m}
      - alertname: SpaceportRedisUnsteady
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, service: api}
            exp_annotations: {summary: "The api keeps losing Redis."}
  - interval: 1m
    input_series:
      - {series: 'space_nodes{state="ready"}', values: 2x29 0x30}
      - {series: 'space_nodes{state="lost"}', values: 0x29 2x30}
    alert_rule_test:
      - {alertname: SpaceportNoNodeReady, eval_time: 20m}
      - alertname: SpaceportNoNodeReady
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No node is ready."}
  - interval: 1m
    input_series:
      - {series: 'space_nodes{state="unreachable"}', values: 0x17 1 1 1 0x8 1x30}
    alert_rule_test:
      - {alertname: SpaceportNodeUnreachable, eval_time: 20m}
      - alertname: SpaceportNodeUnreachable
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Some nodes are unreachable, and have not been given up."}
  - interval: 1m
    input_series:
      - {series: 'space_nodes_lost_total', values: _x50 1x10}
    alert_rule_test:
      - {alertname: SpaceportNodeLost, eval_time: 20m}
      - alertname: SpaceportNodeLost
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A node was lost, and its sandboxes go back to their last durable snapshots."}
  - interval: 1m
    input_series:
      - {series: 'space_recoveries_total{outcome="recovered"}', values: 0+100x60}
      - {series: 'space_recoveries_total{outcome="failed"}', values: 1x49 2x10}
    alert_rule_test:
      - {alertname: SpaceportRecoveryFailed, eval_time: 20m}
      - alertname: SpaceportRecoveryFailed
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Sandboxes of a lost node could not be recovered."}
  - interval: 1m
    input_series:
      - {series: 'space_node_lease_seconds{instance="1",node="a"}', values: 80x29 0x30}
      - {series: 'space_sandboxes_running{instance="1",node="a"}', values: 3x60}
      - {series: 'space_node_lease_seconds{instance="2",node="b"}', values: 0x60}
      - {series: 'space_sandboxes_running{instance="2",node="b"}', values: 0x60}
    alert_rule_test:
      - {alertname: SpaceportNodeFenced, eval_time: 20m}
      - alertname: SpaceportNodeFenced
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "1", node: a}
            exp_annotations: {summary: "The lease of a has run out, and its sandboxes are paused."}
  - interval: 1m
    input_series:
      - {series: 'space_vm_failures_total{node="a"}', values: 0x9 2x19 3+1x30}
    alert_rule_test:
      - {alertname: SpaceportVmsFailing, eval_time: 20m}
      - alertname: SpaceportVmsFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: "VMs on a keep ending unasked."}
  - interval: 1m
    input_series:
      - {series: 'space_runtime_info{runtime="firecracker",node="b"}', values: 1x60}
      - {series: 'space_runtime_info{runtime="qemu-emulated",node="a"}', values: _x30 1x30}
    alert_rule_test:
      - {alertname: SpaceportEmulation, eval_time: 20m}
      - alertname: SpaceportEmulation
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, runtime: qemu-emulated, node: a}
            exp_annotations: {summary: "Sandboxes on a are emulated, which is no security boundary."}
  - interval: 1m
    input_series:
      - {series: 'space_pool_free_bytes{node="a"}', values: 11x29 9x30}
      - {series: 'space_pool_size_bytes{node="a"}', values: 100x60}
    alert_rule_test:
      - {alertname: SpaceportPoolFilling, eval_time: 20m}
      - alertname: SpaceportPoolFilling
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: "The pool of a is over 90% full."}
  - interval: 1m
    input_series:
      - {series: 'space_pool_free_bytes{node="a"}', values: 6x29 4x30}
      - {series: 'space_pool_reserve_bytes{node="a"}', values: 5x60}
    alert_rule_test:
      - {alertname: SpaceportPoolFull, eval_time: 20m}
      - alertname: SpaceportPoolFull
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations: {summary: "The pool of a is full, and refuses creates."}
  - interval: 1m
    input_series:
      - {series: 'space_captures_not_durable_seconds', values: 30x29 60+60x30}
    alert_rule_test:
      - {alertname: SpaceportSnapshotsNotDurable, eval_time: 20m}
      - alertname: SpaceportSnapshotsNotDurable
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "A snapshot has been only on its node for over 15 minutes."}
  - interval: 1m
    input_series:
      - {series: 'space_object_requests_total{node="a",result="ok"}', values: 0+100x60}
      - {series: 'space_object_requests_total{node="a",result="failed"}', values: 0x29 20+20x30}
    alert_rule_test:
      - {alertname: SpaceportObjectStoreFailing, eval_time: 20m}
      - alertname: SpaceportObjectStoreFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: "Over 10% of the calls from a to the object store fail."}
  - interval: 1m
    input_series:
      - {series: 'space_tls_expiry_time_seconds{certificate="service",service="store",node="a"}', values: 606600x60}
      - {series: 'space_tls_expiry_time_seconds{certificate="public",service="api",node="b"}', values: 2592000x60}
    alert_rule_test:
      - {alertname: SpaceportCertificateExpiring, eval_time: 20m}
      - alertname: SpaceportCertificateExpiring
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical, certificate: service, service: store, node: a}
            exp_annotations: {summary: "The service certificate of the store on a ends within a week."}
  - interval: 1m
    input_series:
      - {series: 'space_tls_expiry_time_seconds{certificate="ca"}', values: 7777800x60}
      - {series: 'space_tls_expiry_time_seconds{certificate="service"}', values: 2592000x60}
    alert_rule_test:
      - {alertname: SpaceportClusterCaExpiring, eval_time: 20m}
      - alertname: SpaceportClusterCaExpiring
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The cluster's CA ends within 90 days."}
  - interval: 1m
    input_series:
      - {series: 'space_ca_expiry_seconds', values: 31536000x29 0x30}
    alert_rule_test:
      - {alertname: SpaceportInterceptionCaUnusable, eval_time: 20m}
      - alertname: SpaceportInterceptionCaUnusable
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The interception CA ends within a week, or its key cannot be opened."}
  - interval: 1m
    input_series:
      - {series: 'space_rpc_refused_total{service="broker",reason="role"}', values: 0x17 1x11 2+1x30}
    alert_rule_test:
      - {alertname: SpaceportCallsRefused, eval_time: 20m}
      - alertname: SpaceportCallsRefused
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, service: broker, reason: role}
            exp_annotations: {summary: "The broker keeps refusing gRPC calls (role)."}
  - interval: 1m
    input_series:
      - {series: 'space_secret_store_seconds_count{provider="vault",result="not_found"}', values: 0+100x60}
      - {series: 'space_secret_store_seconds_count{provider="vault",result="unavailable"}', values: 0x29 20+20x30}
    alert_rule_test:
      - {alertname: SpaceportSecretStoreFailing, eval_time: 20m}
      - alertname: SpaceportSecretStoreFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, provider: vault}
            exp_annotations: {summary: "Over 10% of the reads from vault fail."}
  - interval: 1m
    input_series:
      - {series: 'space_egress_events_lost_total{node="a"}', values: 0x60}
      - {series: 'space_injection_reports_dropped_total{node="a"}', values: _x50 4x10}
    alert_rule_test:
      - {alertname: SpaceportRecordsLost, eval_time: 20m}
      - alertname: SpaceportRecordsLost
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: "The gateway on a has dropped records of egress or of secrets' use."}
