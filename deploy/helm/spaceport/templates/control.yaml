{{- /* The api, the scheduler and the broker, each as its account in the image. */}}
{{- range $name, $uid := dict "api" 10001 "scheduler" 10002 "broker" 10003 }}
{{- $values := get $.Values $name }}
{{- $self := list $ $name }}
{{- $key := get (dict "api" "admin-password" "broker" "master-key") $name }}
{{- $public := and (eq $name "api") $.Values.api.tlsSecret }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "spaceport.metadata" $self | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "spaceport.metadata" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "spaceport.selector" $self | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "spaceport.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  minReadySeconds: 15
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "spaceport.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "spaceport.selector" $self | nindent 8 }}
      annotations:
        spaceport/trust: {{ toJson $.Values.trust | sha256sum | quote }}
        eks.amazonaws.com/skip-containers: certificate
    spec:
      {{- include "spaceport.pod" (list $ $values) | nindent 6 }}
      serviceAccountName: {{ $.Release.Name }}-{{ $name }}
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ $uid }}
        runAsGroup: {{ $uid }}
        fsGroup: {{ $uid }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "spaceport.selector" $self | nindent 14 }}
        {{- end }}
      initContainers:
        # Each pod gets a key of its own, which stays in memory. The service renews it through the broker.
        - name: certificate
          {{- include "spaceport.image" (list $ "") | nindent 10 }}
          command: [spaceport, cluster, issue, --ca, /etc/spaceport/ca, --out, /run/tls, --ttl, 30d, {{ $name }}]
          securityContext:
            {{- include "spaceport.confined" list | nindent 12 }}
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - {name: tls, mountPath: /run/tls}
            - {name: ca, mountPath: /etc/spaceport/ca, readOnly: true}
      containers:
        - name: {{ $name }}
          {{- include "spaceport.image" (list $ "") | nindent 10 }}
          command: [spaceport-{{ $name }}]
          env:
            {{- include "spaceport.env" (list $ (include (print "spaceport.settings." $name) $) $values.settings) | nindent 12 }}
          {{- with $values.secretSettings }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 9100}
            {{- if eq $name "api" }}
            - {name: management, containerPort: {{ if $public }}8443{{ else }}8080{{ end }}}
            - {name: data, containerPort: {{ if $public }}8444{{ else }}8090{{ end }}}
            {{- else }}
            - {name: rpc, containerPort: 7000}
            {{- end }}
          {{- include "spaceport.probes" 7100 | nindent 10 }}
          lifecycle:
            # It serves on until Services and load balancers have stopped choosing it.
            preStop:
              exec: {command: [sleep, "15"]}
          securityContext:
            {{- include "spaceport.confined" list | nindent 12 }}
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - {name: tls, mountPath: /run/tls}
            - {name: trust, mountPath: /etc/spaceport/trust, readOnly: true}
            {{- if $key }}
            - {name: keys, mountPath: /etc/spaceport/keys, readOnly: true}
            {{- end }}
            {{- if eq $name "broker" }}
            - {name: ca, mountPath: /etc/spaceport/ca, readOnly: true}
            {{- end }}
            {{- if $public }}
            - {name: public, mountPath: /etc/spaceport/public, readOnly: true}
            {{- end }}
      volumes:
        - name: tls
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: trust
          configMap: {name: {{ $.Release.Name }}-trust}
        - name: ca
          secret: {secretName: {{ quote $.Values.secrets.ca }}, defaultMode: 288} # 0440
        {{- with $key }}
        - name: keys
          secret:
            secretName: {{ quote $.Values.secrets.keys }}
            defaultMode: 288
            items: [{key: {{ . }}, path: {{ . }}}]
        {{- end }}
        {{- with $public }}
        - name: public
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
{{- end }}
