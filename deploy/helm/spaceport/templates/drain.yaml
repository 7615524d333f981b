{{- /* What a node's `drain` container runs, and its one right: to read Nodes. */}}
{{- $role := printf "spaceport:%s:%s" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "spaceport.metadata" (list . "drain") | nindent 2 }}
data:
  watch-node: |
    {{- .Files.Get "files/watch-node" | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "spaceport.metadata" (list . "node") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-node, namespace: {{ quote .Release.Namespace }}}
