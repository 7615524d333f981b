# PostgreSQL, Redis and SeaweedFS, started as compose starts them. `up` makes their Secret.
---
apiVersion: v1
kind: Service
metadata: {name: postgres}
spec:
  selector: {app: postgres}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgres}
spec:
  serviceName: postgres
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      nodeSelector: {spaceport/role: control}
      securityContext: {runAsUser: 10010, runAsGroup: 10010}
      containers:
        - name: postgres
          image: spaceport-backing:kind
          imagePullPolicy: Never
          command: [/usr/lib/spaceport/compose/postgres]
          readinessProbe:
            exec: {command: [pg_isready, --quiet, --host=127.0.0.1, --username=spaceport]}
            timeoutSeconds: 10
          volumeMounts:
            - {name: secret, mountPath: /secrets/postgres}
            - {name: data, mountPath: /data}
      volumes:
        - name: secret
          secret: {secretName: backing, items: [{key: postgres, path: password}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  selector: {app: redis}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: redis}
spec:
  serviceName: redis
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      nodeSelector: {spaceport/role: control}
      securityContext: {runAsUser: 10010, runAsGroup: 10010}
      containers:
        - name: redis
          image: spaceport-backing:kind
          imagePullPolicy: Never
          command: [/usr/lib/spaceport/compose/redis]
          readinessProbe:
            exec: {command: [sh, -c, 'redis-cli ping | grep -q NOAUTH']}
            timeoutSeconds: 10
          volumeMounts:
            - {name: secret, mountPath: /secrets/redis}
      volumes:
        - name: secret
          secret: {secretName: backing, items: [{key: redis, path: password}]}
---
apiVersion: v1
kind: Service
metadata: {name: s3}
spec:
  selector: {app: s3}
  ports: [{port: 8333}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: s3}
spec:
  serviceName: s3
  selector:
    matchLabels: {app: s3}
  template:
    metadata:
      labels: {app: s3}
    spec:
      nodeSelector: {spaceport/role: control}
      securityContext: {runAsUser: 10010, runAsGroup: 10010}
      containers:
        - name: s3
          image: spaceport-backing:kind
          imagePullPolicy: Never
          command: [/usr/lib/spaceport/compose/s3]
          readinessProbe:
            exec: {command: [/usr/lib/spaceport/compose/check-s3]}
            timeoutSeconds: 10
          volumeMounts:
            - {name: secret, mountPath: /secrets/s3}
            - {name: data, mountPath: /data}
      volumes:
        - name: secret
          secret: {secretName: backing, items: [{key: s3, path: password}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
