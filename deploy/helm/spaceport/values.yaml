# docs/kubernetes.md is the manual. Each `settings` is a map of the variables in docs/settings.md,
# and each `secretSettings` names a Secret with more of them.

image:
  # Required: where you pushed what deploy/image/build made.
  repository: ""
  # Empty: the chart's appVersion.
  tag: ""
  # The nodes fetch this one ahead of an upgrade.
  nextTag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The names of Secrets that must exist. deploy/helm/make-secrets writes them all.
secrets:
  ca: spaceport-ca
  join: spaceport-join
  keys: spaceport-keys
  databases: spaceport-databases
  s3: spaceport-s3

redis:
  # Required: HOST:PORT.
  address: ""
  tls: true

s3:
  # Both required.
  endpoint: ""
  bucket: ""
  region: us-east-1
  prefix: ""
  pathStyle: true
  # Use EKS Pod Identity in place of the Secret.
  podIdentity: false

# Certificates in PEM to check servers against; use --set-file. Empty: the image's roots, but
# PostgreSQL with sslmode=verify-full needs some.
trust:
  postgres: ""
  redis: ""
  s3: ""
  secretStores: ""
  # More roots for the servers that sandboxes and image pulls reach.
  origins: ""

# For every service.
settings: {}

api:
  replicas: 2
  # A TLS Secret for both public listeners. Empty: they speak plain HTTP.
  tlsSecret: ""
  service:
    type: ClusterIP
    annotations: {}
    # `management` and `data`, if they must be fixed.
    nodePorts: {}
  settings: {}
  secretSettings: ""
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 4Gi}
  nodeSelector: {}
  tolerations: []

scheduler:
  replicas: 2
  settings:
    # A node's pod must be back within this, or its sandboxes are paused and then recovered elsewhere.
    SPACE_NODE_LEASE_S: 180
  secretSettings: ""
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []

broker:
  replicas: 2
  settings: {}
  secretSettings: ""
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []

node:
  nodeSelector:
    spaceport/role: node
  tolerations:
    - {key: spaceport/role, value: node, effect: NoSchedule}
  priorityClassName: system-node-critical
  # How many nodes' services restart at once in an upgrade.
  maxUnavailable: 1
  # For the store, the gateway and vm-manager.
  settings:
    SPACE_RUNTIME: firecracker
  secretSettings: ""
  # Of the services alone: VMs are outside the pod. A memory limit would count the pool's page cache.
  resources:
    store:
      requests: {cpu: 500m, memory: 512Mi}
    gateway:
      requests: {cpu: 500m, memory: 512Mi}
    vm-manager:
      requests: {cpu: 500m, memory: 256Mi}
  drain:
    # Move the sandboxes away when the Kubernetes node is cordoned.
    onCordon: true
    # How long one attempt may take.
    timeoutSeconds: 600

networkPolicy:
  enabled: true
  # Peers, as a NetworkPolicy has them, that may reach the api. Empty: all.
  clients: []
  # Those that may read metrics.
  scrapers:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

monitoring:
  # This and `rules` need the Prometheus Operator.
  podMonitor: false
  # --set-file monitoring.rules=deploy/monitoring/alerts.yaml
  rules: ""
  # --set-file monitoring.dashboard=deploy/monitoring/dashboard.json
  dashboard: ""
  # What your Prometheus selects monitors and rules by.
  labels: {}
