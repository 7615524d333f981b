# The context is the directory that deploy/debian/build-package fills. BASE_IMAGE must be the release
# of Debian or Ubuntu that built the package.
ARG BASE_IMAGE=debian:12-slim
ARG S3_IMAGE=chrislusf/seaweedfs:4.18

# Every service, and the spaceport command.
FROM ${BASE_IMAGE} AS spaceport
COPY . /tmp/package/
# The ids are fixed, since volumes outlive the image. A base that has all that is needed is not
# sent to the network.
RUN set -eu; id=10001; \
    for name in api scheduler broker store gateway vm-manager; do \
        useradd --uid $id --user-group --no-create-home --home-dir /nonexistent \
            --shell /usr/sbin/nologin spaceport-$name; \
        id=$((id + 1)); \
    done; \
    groupadd --gid $id spaceport-broker-gateway; \
    install="env DEBIAN_FRONTEND=noninteractive apt-get -qy install --no-install-recommends"; \
    packages="$(echo /tmp/package/*.deb) curl postgresql-client qemu-system-x86"; \
    $install --simulate $packages >/dev/null 2>&1 || apt-get -q update; \
    $install $packages; \
    if [ -e /tmp/package/jailer ]; then \
        install /tmp/package/firecracker /tmp/package/jailer /usr/local/bin; \
    fi; \
    rm -rf /tmp/package /var/lib/apt/lists/*
ENV PATH=/usr/lib/spaceport/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
CMD ["spaceport", "help"]

FROM ${S3_IMAGE} AS seaweedfs

# For compose alone: the distribution's PostgreSQL and Redis, and SeaweedFS.
FROM spaceport AS backing
COPY --from=seaweedfs /usr/bin/weed /usr/local/bin/weed
RUN set -eu; \
    mkdir -p /etc/postgresql-common/createcluster.d; \
    echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/spaceport.conf; \
    install="env DEBIAN_FRONTEND=noninteractive apt-get -qy install --no-install-recommends"; \
    $install --simulate postgresql redis-server >/dev/null 2>&1 || apt-get -q update; \
    $install postgresql redis-server; \
    rm -rf /var/lib/apt/lists/*; \
    useradd --uid 10010 --user-group --no-create-home --home-dir /data \
        --shell /usr/sbin/nologin spaceport-backing; \
    install -d -o spaceport-backing -g spaceport-backing -m 0700 /data
USER spaceport-backing

FROM spaceport
