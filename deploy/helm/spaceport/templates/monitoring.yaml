{{- $values := .Values.monitoring }}
{{- if $values.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "spaceport.metadata" (list . "metrics") | nindent 2 }}
    {{- with $values.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "spaceport.selector" (list . "") | nindent 6 }}
  podMetricsEndpoints:
    {{- range list "metrics" "store-metrics" "gateway-metrics" "vm-metrics" }}
    - port: {{ . }}
      # The labels that the alerts and the dashboard rely on.
      relabelings:
        - {action: replace, targetLabel: job, replacement: spaceport}
        - {action: replace, targetLabel: service, sourceLabels: [__meta_kubernetes_pod_container_name]}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
    {{- end }}
{{- end }}
{{- with $values.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "spaceport.metadata" (list $ "alerts") | nindent 2 }}
    {{- with $values.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups: {{ fromYaml . | dig "groups" nil | required "monitoring.rules must be the text of a rule file" | toJson }}
{{- end }}
{{- with $values.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "spaceport.metadata" (list $ "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  spaceport.json: {{ quote . }}
{{- end }}
