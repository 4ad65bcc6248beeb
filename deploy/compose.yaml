# Two linked sites. In this directory:
#   docker compose up --build -d
#   docker compose exec shop brokerd send shop billing "order 42"
#   docker compose exec office brokerd receive billing --timeout 30s
# The consoles are at http://localhost:4123 (office) and http://localhost:4223 (shop):
#   docker compose exec office cat /data/admin.secret

name: brokerd

x-site: &site
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 1m

# BROKERD_INSECURE leaves HTTP without TLS, so it is published on the host's loopback only.
x-http: &http
  BROKERD_HTTP: 0.0.0.0:4023
  BROKERD_INSECURE: "true"

services:
  office:
    <<: *site
    environment:
      <<: *http
      BROKERD_HTTP_NAMES: office
      BROKERD_LINK: 0.0.0.0:4022
    ports: ["127.0.0.1:4121:4021", "127.0.0.1:4123:4023"]
    volumes: ["office:/data"]

  # The shop only dials out.
  shop:
    <<: *site
    environment:
      <<: *http
      BROKERD_HTTP_NAMES: shop
    ports: ["127.0.0.1:4221:4021", "127.0.0.1:4223:4023"]
    volumes: ["shop:/data"]

  # Links the two, unless they are linked already, and exits.
  link:
    <<: *site
    restart: "no"
    healthcheck:
      disable: true
    depends_on:
      office: { condition: service_healthy }
      shop: { condition: service_healthy }
    volumes: ["office:/office:ro", "shop:/shop:ro"]
    entrypoint: [sh, -euc]
    command:
      - |
        at() {
          site=$$1; shift
          BROKERD_URL=$$(sed "s/@[^/]*/@$$site:4021/" "/$$site/admin.url") brokerd "$$@"
        }
        at office service create billing
        at shop service create shop
        if [ "$$(at shop view links --where name=office --json)" = "[]" ]; then
          at office link invite shop --allow billing --address office:4022 |
            at shop link join office -
        fi

volumes:
  office:
  shop:
