# Prometheus rules. They expect every service under job="spaceport", with the labels `service` and
# `node`; see docs/monitoring.md. A counter has no series before its first event, which increase()
# therefore misses: the rules for rare events also look for a series that is new.
groups:
  - name: spaceport-control
    rules:
      - alert: SpaceportServiceAbsent
        expr: |
          label_replace(absent(up{job="spaceport", service="api"} == 1), "service", "api", "", "")
          or label_replace(absent(up{job="spaceport", service="scheduler"} == 1), "service", "scheduler", "", "")
          or label_replace(absent(up{job="spaceport", service="broker"} == 1), "service", "broker", "", "")
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.service }} answers.
      - alert: SpaceportServiceDown
        expr: up{job="spaceport"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }} on {{ $labels.node }} does not answer.
      - alert: SpaceportServiceRestarting
        expr: changes(process_start_time_seconds{job="spaceport"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }} on {{ $labels.node }} keeps restarting.
      - alert: SpaceportApiErrors
        expr: |
          sum(rate(space_api_requests_total{status=~"5.."}[5m]))
          / sum(rate(space_api_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of API requests get a 5xx.
      - alert: SpaceportOperationsFailing
        expr: |
          sum by (verb) (rate(space_operation_seconds_count{outcome!="succeeded"}[5m]))
          / sum by (verb) (rate(space_operation_seconds_count{verb!="refused"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of the attempts at {{ $labels.verb }} do not succeed.
      - alert: SpaceportCreatesSlow
        expr: |
          histogram_quantile(0.95, sum by (le) (rate(space_operation_seconds_bucket{verb="create"}[5m]))) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One create in twenty takes over 2 s.
      - alert: SpaceportDatabaseFailing
        expr: |
          sum by (service) (rate(space_db_query_seconds_count{result=~"unavailable|timeout"}[5m]))
          / sum by (service) (rate(space_db_query_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.service }} cannot use PostgreSQL.
      - alert: SpaceportRedisUnsteady
        expr: max by (service) (increase(space_redis_disconnects_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }} keeps losing Redis.

  - name: spaceport-nodes
    rules:
      - alert: SpaceportNoNodeReady
        expr: max(space_nodes{state="ready"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No node is ready.
      - alert: SpaceportNodeUnreachable
        expr: max(space_nodes{state="unreachable"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some nodes are unreachable, and have not been given up.
      - alert: SpaceportNodeLost
        expr: |
          sum(increase(space_nodes_lost_total[15m]) > 0
          or (space_nodes_lost_total > 0 unless space_nodes_lost_total offset 15m))
        labels: {severity: warning}
        annotations:
          summary: A node was lost, and its sandboxes go back to their last durable snapshots.
      - alert: SpaceportRecoveryFailed
        expr: |
          sum(increase(space_recoveries_total{outcome="failed"}[15m]) > 0
          or (space_recoveries_total{outcome="failed"} > 0 unless space_recoveries_total offset 15m))
        labels: {severity: critical}
        annotations:
          summary: Sandboxes of a lost node could not be recovered.
      - alert: SpaceportNodeFenced
        expr: space_node_lease_seconds == 0 and on (instance) space_sandboxes_running > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The lease of {{ $labels.node }} has run out, and its sandboxes are paused.
      - alert: SpaceportVmsFailing
        expr: increase(space_vm_failures_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: VMs on {{ $labels.node }} keep ending unasked.
      - alert: SpaceportEmulation
        expr: space_runtime_info{runtime="qemu-emulated"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Sandboxes on {{ $labels.node }} are emulated, which is no security boundary.

  - name: spaceport-storage
    rules:
      - alert: SpaceportPoolFilling
        expr: space_pool_free_bytes / space_pool_size_bytes < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The pool of {{ $labels.node }} is over 90% full.
      - alert: SpaceportPoolFull
        expr: space_pool_free_bytes < space_pool_reserve_bytes
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The pool of {{ $labels.node }} is full, and refuses creates.
      - alert: SpaceportSnapshotsNotDurable
        expr: max(space_captures_not_durable_seconds) > 900
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A snapshot has been only on its node for over 15 minutes.
      - alert: SpaceportObjectStoreFailing
        expr: |
          sum by (node) (rate(space_object_requests_total{result="failed"}[5m]))
          / sum by (node) (rate(space_object_requests_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of the calls from {{ $labels.node }} to the object store fail.

  - name: spaceport-security
    rules:
      - alert: SpaceportCertificateExpiring
        expr: space_tls_expiry_time_seconds{certificate!="ca"} - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.certificate }} certificate of the {{ $labels.service }} on {{ $labels.node }} ends within a week.
      - alert: SpaceportClusterCaExpiring
        expr: min(space_tls_expiry_time_seconds{certificate="ca"}) - time() < 90 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cluster's CA ends within 90 days.
      - alert: SpaceportInterceptionCaUnusable
        expr: min(space_ca_expiry_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The interception CA ends within a week, or its key cannot be opened.
      - alert: SpaceportCallsRefused
        expr: sum by (service, reason) (rate(space_rpc_refused_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }} keeps refusing gRPC calls ({{ $labels.reason }}).
      - alert: SpaceportSecretStoreFailing
        expr: |
          sum by (provider) (rate(space_secret_store_seconds_count{result="unavailable"}[5m]))
          / sum by (provider) (rate(space_secret_store_seconds_count[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of the reads from {{ $labels.provider }} fail.
      - alert: SpaceportRecordsLost
        expr: |
          sum by (node) (increase(space_egress_events_lost_total[15m]) > 0
          or increase(space_injection_reports_dropped_total[15m]) > 0
          or (space_injection_reports_dropped_total > 0 unless space_injection_reports_dropped_total offset 15m))
        labels: {severity: warning}
        annotations:
          summary: The gateway on {{ $labels.node }} has dropped records of egress or of secrets' use.
