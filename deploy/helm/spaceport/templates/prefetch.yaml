{{- /* Kubernetes pulls a new pod's image only once the old pod has gone, and a node's lease runs out
meanwhile. So these pods, which do nothing, have it pulled before. */}}
{{- $self := list . "prefetch" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "spaceport.metadata" $self | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 100%}
  selector:
    matchLabels:
      {{- include "spaceport.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "spaceport.selector" $self | nindent 8 }}
    spec:
      {{- include "spaceport.pod" (list . .Values.node) | nindent 6 }}
      terminationGracePeriodSeconds: 1
      securityContext: {runAsNonRoot: true, runAsUser: 65534, runAsGroup: 65534}
      containers:
        - name: prefetch
          {{- include "spaceport.image" (list . .Values.image.nextTag) | nindent 10 }}
          command: [sleep, infinity]
          securityContext:
            {{- include "spaceport.confined" list | nindent 12 }}
          resources:
            requests: {cpu: 1m, memory: 8Mi}
