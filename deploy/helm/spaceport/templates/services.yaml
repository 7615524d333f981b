{{- range list "scheduler" "broker" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "spaceport.metadata" (list $ .) | nindent 2 }}
spec:
  selector:
    {{- include "spaceport.selector" (list $ .) | nindent 4 }}
  ports:
    - {name: rpc, port: 7000, targetPort: rpc}
{{- end }}
{{- $service := .Values.api.service }}
{{- $ports := empty .Values.api.tlsSecret | ternary (dict "management" 8080 "data" 8090) (dict "management" 443 "data" 8444) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "spaceport.metadata" (list . "api") | nindent 2 }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ $service.type }}
  {{- if ne $service.type "ClusterIP" }}
  # The audit log and the limit on logins need the client's own address.
  externalTrafficPolicy: Local
  {{- end }}
  selector:
    {{- include "spaceport.selector" (list . "api") | nindent 4 }}
  ports:
    {{- range $name, $port := $ports }}
    - name: {{ $name }}
      port: {{ $port }}
      targetPort: {{ $name }}
      {{- with get $service.nodePorts $name }}
      nodePort: {{ . }}
      {{- end }}
    {{- end }}
