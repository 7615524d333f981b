{{- /* Who may connect to whom. Certificates then decide who may call what. */}}
{{- if .Values.networkPolicy.enabled }}
{{- $callers := dict "api" list "prefetch" list "scheduler" (list "node") "broker" (list "api" "scheduler" "node") "node" (list "api" "scheduler") }}
{{- range $name, $from := $callers }}
{{- $node := eq $name "node" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "spaceport.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "spaceport.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- with $from }}
    - ports: [{port: 7000}{{ if $node }}, {port: 7001}{{ end }}]
      from:
        {{- range . }}
        - podSelector:
            matchLabels:
              {{- include "spaceport.selector" (list $ .) | nindent 14 }}
        {{- end }}
    {{- end }}
    {{- if eq $name "api" }}
    - ports: {{ if $.Values.api.tlsSecret }}[{port: 8443}, {port: 8444}]{{ else }}[{port: 8080}, {port: 8090}]{{ end }}
      {{- with $.Values.networkPolicy.clients }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- if and $.Values.networkPolicy.scrapers (ne $name "prefetch") }}
    - ports: [{port: 9100}{{ if $node }}, {port: 9101}, {port: 9102}{{ end }}]
      from: {{ toJson $.Values.networkPolicy.scrapers }}
    {{- end }}
{{- end }}
{{- end }}
