{{/* The settings that the chart decides, for "spaceport.env". */}}

{{- define "spaceport.settings.control" -}}
SPACE_HEALTH_ADDRESS: 0.0.0.0:7100
SPACE_METRICS_ADDRESS: 0.0.0.0:9100
SPACE_TLS_DIR: /run/tls
SPACE_DATABASE_URL:
  secretKeyRef: {name: {{ quote .Values.secrets.databases }}, key: database-url}
SPACE_REDIS_ADDRESS: {{ quote .Values.redis.address }}
SPACE_REDIS_TLS: {{ quote .Values.redis.tls }}
SPACE_REDIS_PASSWORD:
  secretKeyRef: {name: {{ quote .Values.secrets.databases }}, key: redis-password, optional: true}
{{- include "spaceport.trust" (list . "postgres" "PGSSLROOTCERT") }}
{{- include "spaceport.trust" (list . "redis" "SPACE_REDIS_CA_FILE") }}
{{- end }}

{{- define "spaceport.settings.api" -}}
{{ include "spaceport.settings.control" . }}
SPACE_BROKER_ADDRESS: {{ include "spaceport.address" (list . "broker") }}
SPACE_ADMIN_PASSWORD_FILE: /etc/spaceport/keys/admin-password
SPACE_API_TOKEN_SECRET:
  secretKeyRef: {name: {{ quote .Values.secrets.keys }}, key: token-secret}
{{- if .Values.api.tlsSecret }}
SPACE_API_ADDRESS: 127.0.0.1:8080
SPACE_DATA_PLANE_ADDRESS: 127.0.0.1:8090
SPACE_API_TLS_ADDRESS: 0.0.0.0:8443
SPACE_DATA_PLANE_TLS_ADDRESS: 0.0.0.0:8444
SPACE_API_TLS_CERT_FILE: /etc/spaceport/public/tls.crt
SPACE_API_TLS_KEY_FILE: /etc/spaceport/public/tls.key
{{- else }}
SPACE_API_ADDRESS: 0.0.0.0:8080
SPACE_DATA_PLANE_ADDRESS: 0.0.0.0:8090
{{- end }}
{{- end }}

{{- define "spaceport.settings.scheduler" -}}
{{ include "spaceport.settings.control" . }}
SPACE_BROKER_ADDRESS: {{ include "spaceport.address" (list . "broker") }}
SPACE_SCHEDULER_ADDRESS: 0.0.0.0:7000
{{- end }}

{{- define "spaceport.settings.broker" -}}
{{ include "spaceport.settings.control" . }}
SPACE_BROKER_ADDRESS: 0.0.0.0:7000
SPACE_BROKER_KEY_FILE: /etc/spaceport/keys/master-key
SPACE_CLUSTER_CA_DIR: /etc/spaceport/ca
{{- include "spaceport.trust" (list . "secretStores" "SPACE_SECRET_STORE_CA_FILE") }}
{{- end }}

{{- define "spaceport.settings.node" -}}
SPACE_TLS_DIR: /var/lib/spaceport/tls
SPACE_BROKER_ADDRESS: {{ include "spaceport.address" (list . "broker") }}
{{- end }}

{{- define "spaceport.settings.store" -}}
{{ include "spaceport.settings.node" . }}
SPACE_USER: spaceport-store
SPACE_STORE_ADDRESS: 0.0.0.0:7001
SPACE_HEALTH_ADDRESS: 0.0.0.0:7101
SPACE_METRICS_ADDRESS: 0.0.0.0:9101
SPACE_POOL_DIR: /run/spaceport/pool
SPACE_S3_ENDPOINT: {{ quote .Values.s3.endpoint }}
SPACE_S3_BUCKET: {{ quote .Values.s3.bucket }}
SPACE_S3_REGION: {{ quote .Values.s3.region }}
SPACE_S3_PREFIX: {{ quote .Values.s3.prefix }}
SPACE_S3_PATH_STYLE: {{ quote .Values.s3.pathStyle }}
{{- if not .Values.s3.podIdentity }}
SPACE_S3_ACCESS_KEY_ID:
  secretKeyRef: {name: {{ quote .Values.secrets.s3 }}, key: access-key-id}
SPACE_S3_SECRET_ACCESS_KEY:
  secretKeyRef: {name: {{ quote .Values.secrets.s3 }}, key: secret-access-key}
{{- end }}
{{- include "spaceport.trust" (list . "s3" "SPACE_S3_CA_FILE") }}
{{- include "spaceport.trust" (list . "origins" "SPACE_GATEWAY_CA_FILE") }}
{{- end }}

{{- define "spaceport.settings.gateway" -}}
{{ include "spaceport.settings.node" . }}
SPACE_USER: spaceport-gateway
SPACE_HEALTH_ADDRESS: 0.0.0.0:7102
SPACE_METRICS_ADDRESS: 0.0.0.0:9102
SPACE_GATEWAY_STATE_DIR: /run/spaceport/gateway-state
{{- include "spaceport.trust" (list . "origins" "SPACE_GATEWAY_CA_FILE") }}
{{- end }}

{{- define "spaceport.settings.vm-manager" -}}
{{ include "spaceport.settings.node" . }}
SPACE_USER: spaceport-vm-manager
SPACE_CGROUP_DETACH: "true"
SPACE_VM_MANAGER_ADDRESS: 0.0.0.0:7000
SPACE_HEALTH_ADDRESS: 0.0.0.0:7100
SPACE_METRICS_ADDRESS: 0.0.0.0:9100
SPACE_POOL_DIR: /run/spaceport/pool
SPACE_STORE_ADDRESS: $(POD_IP):7001
SPACE_STORE_ADVERTISE: $(POD_IP):7001
SPACE_VM_MANAGER_ADVERTISE: $(POD_IP):7000
SPACE_SCHEDULER_ADDRESS: {{ include "spaceport.address" (list . "scheduler") }}
{{- end }}
