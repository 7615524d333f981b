apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "spaceport.metadata" (list . "trust") | nindent 2 }}
data:
  {{- range $name, $text := .Values.trust }}
  {{ $name }}.pem: {{ quote $text }}
  {{- end }}
