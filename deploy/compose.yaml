# Two replicas behind nginx, with their jobs in Valkey, at http://localhost:3000/mcp:
#   export MCPGW_TOKEN=$(openssl rand -hex 32)
#   docker compose --file deploy/compose.yaml up --build
name: mcpgw

x-gateway: &gateway
  build: ..
  environment:
    MCPGW_TOKEN: ${MCPGW_TOKEN:?set it to the bearer token that clients will send}
  depends_on:
    valkey: {condition: service_healthy}
  restart: unless-stopped
  stop_grace_period: 30s  # calls get 25 s to finish

services:
  gateway-1:
    <<: *gateway
    volumes:
      - ./config:/home/gateway/.config/mcp-gateway:ro
      - state-1:/home/gateway/.local/state/mcpgw

  gateway-2:
    <<: *gateway
    volumes:
      - ./config:/home/gateway/.config/mcp-gateway:ro
      - state-2:/home/gateway/.local/state/mcpgw

  nginx:
    image: nginx:1.30-alpine
    ports: ["127.0.0.1:3000:3000"]  # add TLS to nginx.conf before you open this to others
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on:  # nginx looks the replicas up once, so it restarts with them
      gateway-1: {condition: service_healthy, restart: true}
      gateway-2: {condition: service_healthy, restart: true}
    restart: unless-stopped

  valkey:
    image: valkey/valkey:9-alpine
    command: [valkey-server, --appendonly, "yes"]
    volumes:
      - jobs:/data
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 5s
    restart: unless-stopped

volumes:
  jobs:
  state-1:
  state-2:
