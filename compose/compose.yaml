# Spaceport on one machine, a container to each service. See docs/install.md.
#
# The VMs belong to the host and to no container, so restarting a container loses none. The services
# call each other over unix sockets in the host's RUN_DIR, where the pool and the slots are mounted too.
name: spaceport

x-build: &build
  context: ${PACKAGE_DIR:-../build/package}
  args: [BASE_IMAGE, S3_IMAGE]

x-run-dir: &run-dir ${RUN_DIR:-/run/spaceport-compose}:/run/spaceport:rslave
x-run-dir-shared: &run-dir-shared ${RUN_DIR:-/run/spaceport-compose}:/run/spaceport:rshared

x-container: &container
  image: ${SPACEPORT_IMAGE:-spaceport:compose}
  pull_policy: never
  entrypoint: [/usr/lib/spaceport/compose/start]
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  logging: {driver: local}

x-backing: &backing
  <<: *container
  image: ${BACKING_IMAGE:-spaceport-backing:compose}
  depends_on:
    secrets: {condition: service_completed_successfully}

x-check: &check {interval: 10s, timeout: 10s, retries: 30}

x-service: &service
  <<: *container
  env_file: [spaceport.env]
  healthcheck:
    <<: *check
    test: [CMD, spaceport, health, "127.0.0.1:9000"]

x-after-host: &after-host
  host: {condition: service_healthy}

x-control: &control
  <<: *service
  depends_on:
    <<: *after-host
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  # Generates the passwords, once. Each goes in a volume that only its users mount.
  secrets:
    <<: *container
    build: {<<: *build, target: spaceport}
    command: [secrets]
    restart: "no"
    network_mode: none
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    volumes:
      - postgres-secret:/secrets/postgres
      - redis-secret:/secrets/redis
      - s3-secret:/secrets/s3
      - admin-secret:/secrets/admin
      - token-secret:/secrets/token
      - broker-key:/secrets/broker

  postgres:
    <<: *backing
    build: {<<: *build, target: backing}
    command: [postgres]
    stop_signal: SIGINT
    shm_size: 256m
    networks: [databases]
    volumes: ["postgres:/data", "postgres-secret:/secrets/postgres:ro"]
    healthcheck:
      <<: *check
      test: [CMD, pg_isready, --quiet, --host=127.0.0.1, --username=spaceport, --dbname=postgres]

  redis:
    <<: *backing
    command: [redis]
    networks: [databases]
    volumes: ["redis-secret:/secrets/redis:ro"]
    healthcheck:
      <<: *check
      test: [CMD-SHELL, 'test "$$(REDISCLI_AUTH=$$(cat /secrets/redis/password) redis-cli ping)" = PONG']

  s3:
    <<: *backing
    command: [s3]
    networks: [objects]
    volumes: ["s3:/data", "s3-secret:/secrets/s3:ro"]
    healthcheck:
      <<: *check
      test: [CMD, /usr/lib/spaceport/compose/check-s3]

  # Mounts the pool. When it stops it unmounts it, unless something still runs.
  host:
    <<: *container
    command: [host]
    env_file: [spaceport.env]
    depends_on:
      secrets: {condition: service_completed_successfully}
    network_mode: none
    pid: host
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, MKNOD, SYS_ADMIN]
    security_opt: ["no-new-privileges:true", "apparmor=unconfined"]
    devices: [/dev/loop-control]
    device_cgroup_rules: ["b 7:* rwm"]
    stop_grace_period: 5m
    volumes: [*run-dir-shared, "pool:/var/lib/spaceport", "/sys/fs/cgroup:/sys/fs/cgroup"]
    healthcheck:
      <<: *check
      test: [CMD, test, -e, /run/spaceport/prepared]

  store:
    <<: *service
    command: [store]
    depends_on:
      <<: *after-host
      s3: {condition: service_healthy}
    networks: [objects, outside]
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, SETGID, SETPCAP, SETUID]
    volumes: [*run-dir, "s3-secret:/secrets/s3:ro"]

  gateway:
    <<: *service
    command: [gateway]
    depends_on: *after-host
    networks: [outside]
    cap_add:
      [CHOWN, DAC_OVERRIDE, FOWNER, SETGID, SETPCAP, SETUID, NET_ADMIN, NET_BIND_SERVICE, NET_RAW,
       SYS_ADMIN]
    security_opt: ["no-new-privileges:true", "apparmor=unconfined"]
    devices: [/dev/net/tun]
    volumes: [*run-dir-shared]

  vm-manager:
    <<: *service
    command: [vm-manager]
    depends_on:
      store: {condition: service_healthy}
      gateway: {condition: service_healthy}
    network_mode: none
    pid: host
    cgroup: host
    cap_add:
      [CHOWN, DAC_OVERRIDE, FOWNER, SETGID, SETPCAP, SETUID, DAC_READ_SEARCH, KILL, MKNOD,
       NET_ADMIN, SYS_ADMIN, SYS_CHROOT, SYS_PTRACE]
    # Docker's filter refuses the jailer's pivot_root. The service and the VMMs load their own.
    security_opt: ["no-new-privileges:true", "apparmor=unconfined", "seccomp=unconfined"]
    devices: [/dev/net/tun]
    # /dev/kvm, which the host may lack.
    device_cgroup_rules: ["c 10:232 rwm"]
    volumes: [*run-dir, "vm-manager:/var/lib/spaceport", "/sys/fs/cgroup:/sys/fs/cgroup"]

  broker:
    <<: *control
    command: [broker]
    user: spaceport-broker
    networks: [databases, outside]
    volumes:
      - *run-dir
      - postgres-secret:/secrets/postgres:ro
      - redis-secret:/secrets/redis:ro
      - broker-key:/secrets/broker

  scheduler:
    <<: *control
    command: [scheduler]
    user: spaceport-scheduler
    networks: [databases]
    volumes: [*run-dir, "postgres-secret:/secrets/postgres:ro", "redis-secret:/secrets/redis:ro"]

  api:
    <<: *control
    command: [api]
    user: spaceport-api
    networks: [databases, clients]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8090:8090"]
    volumes:
      - *run-dir
      - postgres-secret:/secrets/postgres:ro
      - redis-secret:/secrets/redis:ro
      - admin-secret:/secrets/admin:ro
      - token-secret:/secrets/token:ro

  # Stops before the services, and suspends the sandboxes then. It wakes them when it starts.
  keeper:
    <<: *container
    command: [keeper]
    user: nobody
    depends_on:
      api: {condition: service_healthy}
      broker: {condition: service_healthy}
      scheduler: {condition: service_healthy}
      vm-manager: {condition: service_healthy}
    networks: [databases]
    stop_grace_period: 25m
    volumes: ["postgres-secret:/secrets/postgres:ro"]
    healthcheck:
      <<: *check
      test: [CMD, test, -e, /tmp/ready]
      retries: 90

  # Makes an API key and runs a first sandbox. Then: docker compose exec cli spaceport ls
  cli:
    <<: *container
    command: [cli]
    depends_on:
      keeper: {condition: service_healthy}
    networks: [clients]
    volumes: ["cli:/var/lib/spaceport", "admin-secret:/secrets/admin:ro"]
    healthcheck:
      <<: *check
      test: [CMD, test, -e, /tmp/ready]

networks:
  clients:
  outside:
  databases: {internal: true}
  objects: {internal: true}

volumes:
  postgres:
  s3:
  pool:
  vm-manager:
  cli:
  broker-key:
  admin-secret:
  postgres-secret:
  redis-secret:
  s3-secret:
  token-secret:
