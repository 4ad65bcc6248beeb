# A cluster to try on one machine: two nodes behind HAProxy, on a PostgreSQL with a synchronous
# replica. Nothing here promotes that replica: in production, run PostgreSQL with a tool that does.
# In this directory:
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16)
#   docker compose up --build -d
#   docker compose exec node-2 brokerd cluster status
#   docker compose kill node-1
# The console is at https://localhost:4023:
#   docker compose exec node-2 cat /data/admin.secret

name: brokerd-cluster

x-postgres: &postgres
  image: postgres:17
  restart: unless-stopped
  healthcheck:
    test: [CMD, pg_isready, -h, 127.0.0.1, -U, brokerd]
    interval: 2s
    retries: 30

x-cluster: &cluster
  BROKERD_CLUSTER: postgresql://brokerd:${POSTGRES_PASSWORD:?}@postgres,replica/brokerd
  BROKERD_CLUSTER_KEY: /key/cluster.key
  BROKERD_TLS_NAMES: haproxy,node-1,node-2
  BROKERD_HTTP: 0.0.0.0:4023
  BROKERD_HTTP_NAMES: haproxy,node-1,node-2
  BROKERD_LINK: 0.0.0.0:4022
  BROKERD_TDS: 0.0.0.0:1433

x-node: &node
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 1m
  environment: *cluster
  depends_on:
    init: { condition: service_completed_successfully }

services:
  postgres:
    <<: *postgres
    environment:
      POSTGRES_USER: brokerd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    configs:
      - { source: replication, target: /docker-entrypoint-initdb.d/replication.sh }
    volumes: ["postgres:/var/lib/postgresql/data"]

  replica:
    <<: *postgres
    user: postgres
    depends_on:
      postgres: { condition: service_healthy }
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
    entrypoint: [sh, -euc]
    command:
      - |
        if [ ! -f "$$PGDATA/PG_VERSION" ]; then
          pg_basebackup -h postgres -U brokerd -D "$$PGDATA" -R -c fast --create-slot --slot replica
        fi
        chmod 700 "$$PGDATA"
        exec postgres
    volumes: ["replica:/var/lib/postgresql/data"]

  # Makes the cluster and its key, unless that is done already, and exits.
  init:
    <<: *node
    restart: "no"
    healthcheck:
      disable: true
    depends_on:
      replica: { condition: service_healthy }
    volumes: ["node-1:/data", "key:/key"]
    entrypoint: [sh, -euc]
    command: ["[ -f /key/made ] || { brokerd cluster init && touch /key/made; }"]

  node-1:
    <<: *node
    hostname: node-1
    volumes: ["node-1:/data", "key:/key:ro"]

  node-2:
    <<: *node
    hostname: node-2
    volumes: ["node-2:/data", "key:/key:ro"]

  haproxy:
    image: haproxy:lts
    restart: unless-stopped
    ports: ["127.0.0.1:4021-4023:4021-4023", "127.0.0.1:1433:1433"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]

configs:
  # It runs once, after the database is made, whose commits could not wait for a replica.
  replication:
    content: |
      echo 'host replication brokerd all scram-sha-256' >> "$$PGDATA/pg_hba.conf"
      echo "synchronous_standby_names = '*'" >> "$$PGDATA/postgresql.conf"

volumes:
  postgres:
  replica:
  key:
  node-1:
  node-2:
