{{/* Each of these that takes a list takes the chart's context first. */}}

{{/* (list $ COMPONENT) */}}
{{- define "spaceport.selector" -}}
app.kubernetes.io/name: spaceport
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/* (list $ COMPONENT) */}}
{{- define "spaceport.metadata" -}}
{{- $root := first . -}}
name: {{ $root.Release.Name }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "spaceport.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* (list $ SERVICE): where the others dial it. */}}
{{- define "spaceport.address" -}}
{{ (first .).Release.Name }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc:7000
{{- end }}

{{/* (list $ TAG); an empty tag is the release's. */}}
{{- define "spaceport.image" -}}
{{- $root := first . -}}
{{- $image := $root.Values.image -}}
image: {{ printf "%s:%s" $image.repository (last . | default $image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* (list $ VALUES): what every pod has. */}}
{{- define "spaceport.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
nodeSelector: {{ toJson (merge (dict "kubernetes.io/arch" "amd64") (last .).nodeSelector) }}
tolerations: {{ toJson (last .).tolerations }}
{{- end }}

{{/* A list of capabilities: the context of a container that has no others. */}}
{{- define "spaceport.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
seccompProfile: {type: RuntimeDefault}
capabilities:
  drop: [ALL]
  {{- with . }}
  add: {{ toJson . }}
  {{- end }}
{{- end }}

{{/* (list $ OURS THEIRS): a container's `env`. OURS is YAML: a map from a variable to its text, or to
where that comes from. THEIRS is a map of the user's settings. */}}
{{- define "spaceport.env" -}}
{{- $ours := index . 1 | fromYaml -}}
{{- with $ours.Error }}{{ fail . }}{{ end -}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
{{- range $name, $value := $ours }}
- name: {{ $name }}
  {{- if kindIs "map" $value }}
  valueFrom: {{ toJson $value }}
  {{- else }}
  value: {{ quote $value }}
  {{- end }}
{{- end }}
{{- $theirs := dict }}
{{- range list (first .).Values.settings (last .) }}
{{- range $name, $value := . }}{{ $_ := set $theirs $name $value }}{{ end }}
{{- end }}
{{- range $name, $value := $theirs }}
{{- if hasKey $ours $name }}{{ fail (printf "%s is set by the chart, and cannot be in `settings`" $name) }}{{ end }}
{{- /* Helm reads numbers as floats, and Kubernetes would expand $(NAME). */}}
- name: {{ $name }}
  value: {{ kindIs "float64" $value | ternary (int64 $value) $value | toString | replace "$" "$$" | quote }}
{{- end }}
{{- end }}

{{/* (list $ NAME VARIABLE): a line of OURS, if the values have these certificates. */}}
{{- define "spaceport.trust" -}}
{{- if get (first .).Values.trust (index . 1) }}
{{ last . }}: /etc/spaceport/trust/{{ index . 1 }}.pem
{{- end }}
{{- end }}

{{/* The port of SPACE_HEALTH_ADDRESS. A start may migrate the database, or import images. */}}
{{- define "spaceport.probes" -}}
startupProbe:
  grpc: {port: {{ . }}}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 1800
readinessProbe:
  grpc: {port: {{ . }}}
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  grpc: {port: {{ . }}, service: liveness}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}
