# The daemon, with Prometheus at http://127.0.0.1:9090. First put framecastd.toml, and the files that it names,
# in deploy/secrets, where user 65532 can read them. Then: docker compose -f deploy/compose.yaml up
services:
  framecastd:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: framecast:0.2.0
    environment:
      FRAMECASTD_METRICS: 0.0.0.0:9461
      # The port is not published, so only the containers here reach it.
      FRAMECASTD_PUBLIC_METRICS: "true"
    ports:
      - "7461:7461"
    volumes:
      - ./secrets:/etc/framecast:ro
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.0
    ports:
      - "127.0.0.1:9090:9090"
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

volumes:
  prometheus: {}
