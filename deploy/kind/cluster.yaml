kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: spaceport
nodes:
  - role: control-plane
  - role: worker
    labels: {spaceport/role: control}
    extraPortMappings:
      - {listenAddress: 127.0.0.1, hostPort: 8080, containerPort: 30080}
      - {listenAddress: 127.0.0.1, hostPort: 8090, containerPort: 30090}
  - role: worker
    labels: {spaceport/role: node}
  - role: worker
    labels: {spaceport/role: node}
