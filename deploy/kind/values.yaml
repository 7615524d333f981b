# For trying things out: no TLS to clients or databases, and emulation if the machine has no KVM.
image: {repository: spaceport, tag: kind, pullPolicy: Never}
redis: {address: "redis:6379", tls: false}
s3: {endpoint: "http://s3:8333", bucket: spaceport}

api:
  nodeSelector: &control {spaceport/role: control}
  resources: &small {requests: {cpu: 50m}}
  service:
    type: NodePort
    nodePorts: {management: 30080, data: 30090}
  settings:
    SPACE_PUBLIC_DATA_PLANE_URL: http://127.0.0.1:8090
scheduler: {nodeSelector: *control, resources: *small}
broker: {nodeSelector: *control, resources: *small}

node:
  resources: {store: *small, gateway: *small, vm-manager: *small}
  settings:
    SPACE_RUNTIME: auto
    SPACE_ALLOW_EMULATION: true
    SPACE_POOL_SIZE: 20G
    # Both nodes see all of this machine's memory.
    SPACE_NODE_MEMORY_MIB: 4096
