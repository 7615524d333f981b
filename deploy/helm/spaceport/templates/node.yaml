{{- /* VMs, slots and the pool belong to the host, so they outlive this pod. The services are sidecars:
they start in order, and stop only after `drain`, which needs them while it moves sandboxes away. */}}
{{- $values := .Values.node }}
{{- $self := list . "node" }}
{{- $image := include "spaceport.image" (list . "") }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "spaceport.metadata" $self | nindent 2 }}
spec:
  minReadySeconds: 15
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ $values.maxUnavailable }}, maxSurge: 0}
  selector:
    matchLabels:
      {{- include "spaceport.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "spaceport.selector" $self | nindent 8 }}
      annotations:
        spaceport/trust: {{ toJson .Values.trust | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: vm-manager
        # Only the store gets the pod's identity.
        eks.amazonaws.com/skip-containers: host,join,gateway,vm-manager,drain
    spec:
      {{- include "spaceport.pod" (list . $values) | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-node
      priorityClassName: {{ quote $values.priorityClassName }}
      terminationGracePeriodSeconds: {{ add $values.drain.timeoutSeconds 90 }}
      hostPID: true
      initContainers:
        - name: host
          {{- $image | nindent 10 }}
          command:
            - sh
            - -ec
            - spaceport-host prepare; install -d -o 10006 -g 10006 /run/spaceport/drain
          env:
            {{- include "spaceport.env" (list . "" $values.settings) | nindent 12 }}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: run, mountPath: /run/spaceport, mountPropagation: Bidirectional}
            - {name: state, mountPath: /var/lib/spaceport}
        - name: join
          {{- $image | nindent 10 }}
          command: [spaceport, node, join, --name, $(NODE_NAME), --token-file, /etc/spaceport/join/token, --wait, 5m]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- include "spaceport.env" (list . (include "spaceport.settings.node" .) dict) | nindent 12 }}
          securityContext:
            {{- include "spaceport.confined" (list "CHOWN" "DAC_OVERRIDE" "FOWNER") | nindent 12 }}
          volumeMounts:
            - {name: tls, mountPath: /var/lib/spaceport/tls}
            - {name: join, mountPath: /etc/spaceport/join, readOnly: true}
        {{- range $name := list "store" "gateway" "vm-manager" }}
        {{- $offset := get (dict "vm-manager" 0 "store" 1 "gateway" 2) $name }}
        - name: {{ $name }}
          restartPolicy: Always
          {{- $image | nindent 10 }}
          command: [spaceport-{{ $name }}]
          env:
            {{- include "spaceport.env" (list $ (include (print "spaceport.settings." $name) $) $values.settings) | nindent 12 }}
          {{- with $values.secretSettings }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: {{ trimSuffix "-manager" $name }}-metrics, containerPort: {{ add 9100 $offset }}}
            {{- if ne $name "gateway" }}
            - {name: {{ $name }}, containerPort: {{ add 7000 $offset }}}
            {{- end }}
          {{- include "spaceport.probes" (add 7100 $offset) | nindent 10 }}
          # Each starts as root, and then runs as SPACE_USER with no capability. Kubernetes gives devices,
          # the host's cgroups and mounts that propagate to it only to privileged containers.
          securityContext:
            {{- if eq $name "store" }}
            {{- include "spaceport.confined" (list "CHOWN" "DAC_OVERRIDE" "FOWNER" "SETGID" "SETPCAP" "SETUID") | nindent 12 }}
            {{- else }}
            privileged: true
            readOnlyRootFilesystem: true
            {{- end }}
          resources: {{ toJson (get $values.resources $name) }}
          volumeMounts:
            - name: run
              mountPath: /run/spaceport
              mountPropagation: {{ eq $name "gateway" | ternary "Bidirectional" "HostToContainer" }}
            - {name: tls, mountPath: /var/lib/spaceport/tls}
            {{- if eq $name "vm-manager" }}
            - {name: records, mountPath: /var/lib/spaceport/vm-manager}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            {{- else }}
            - {name: trust, mountPath: /etc/spaceport/trust, readOnly: true}
            {{- end }}
        {{- end }}
      containers:
        - name: drain
          {{- $image | nindent 10 }}
          command: [sh, /etc/spaceport/drain/watch-node]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: ACCOUNT_DIR, value: /run/account}
            - {name: DRAIN_DIR, value: /run/spaceport/drain}
            - {name: DRAIN_ON_CORDON, value: {{ quote $values.drain.onCordon }}}
            - {name: DRAIN_TIMEOUT_S, value: {{ int $values.drain.timeoutSeconds | quote }}}
            {{- include "spaceport.env" (list . (include "spaceport.settings.vm-manager" .) $values.settings) | nindent 12 }}
          # Not for the whole pod: the kubelet would then hide the pod's identity from the store's user.
          securityContext:
            runAsNonRoot: true
            runAsUser: 10006
            runAsGroup: 10006
            {{- include "spaceport.confined" list | nindent 12 }}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          volumeMounts:
            - {name: run, mountPath: /run/spaceport, mountPropagation: HostToContainer}
            - {name: tls, mountPath: /var/lib/spaceport/tls, readOnly: true}
            - {name: records, mountPath: /var/lib/spaceport/vm-manager, readOnly: true}
            - {name: script, mountPath: /etc/spaceport/drain, readOnly: true}
            - {name: account, mountPath: /run/account, readOnly: true}
      volumes:
        {{- range $name, $path := dict "run" "/run/spaceport" "state" "/var/lib/spaceport" "tls" "/var/lib/spaceport/tls" "records" "/var/lib/spaceport/vm-manager" }}
        - name: {{ $name }}
          hostPath: {path: {{ $path }}, type: DirectoryOrCreate}
        {{- end }}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: trust
          configMap: {name: {{ .Release.Name }}-trust}
        - name: script
          configMap: {name: {{ .Release.Name }}-drain}
        - name: join
          secret: {secretName: {{ quote .Values.secrets.join }}, defaultMode: 256} # 0400
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
