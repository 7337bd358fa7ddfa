# The demo shop, served, watched and retrained. Every port is on localhost, so no key is set.
name: segue

x-serving: &serving
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    SEGUE_NO_AUTH: "true"
    SEGUE_REDIS_URL: redis://redis:6379/0
    SEGUE_ERASURE_KEY: ${SEGUE_ERASURE_KEY:-}
    SEGUE_JOURNAL: "true"
    SEGUE_SLOTS: /bundle/shop/slots.toml
    SEGUE_WORKERS: ${SEGUE_WORKERS:-1}
  volumes: ["bundle:/bundle:ro"]
  depends_on:
    train: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  # Does nothing once the volume has a live version.
  train:
    build: {context: ., target: train}
    init: true
    volumes: ["bundle:/bundle", "cache:/cache"]

  segue:
    <<: *serving
    build: {context: ., target: cpu}

  proxy:
    image: nginxinc/nginx-unprivileged:1.28-alpine
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    restart: unless-stopped
    ports: ["127.0.0.1:8000:8080"]
    volumes: ["./deploy/nginx/nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on:
      # nginx looks up Segue's address only when it starts.
      segue: {condition: service_healthy, restart: true}

  segue-gpu:
    <<: *serving
    profiles: [gpu]
    build: {context: ., target: gpu}
    ports: ["127.0.0.1:8001:8000"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  redis:
    image: redis:7.4-alpine
    # An event is on disk before Segue says that it was accepted.
    command: [redis-server, --appendonly, "yes", --appendfsync, always]
    restart: unless-stopped
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone on this machine may look, without logging in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/segue.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]

  # Simulated shoppers, who are shown the experiment's lists and send events back.
  shoppers:
    profiles: [loop]
    build: {context: ., target: train}
    init: true
    command: [demo, --shoppers, "20000", --url, "http://segue:8000"]
    depends_on:
      segue: {condition: service_healthy}

  # Exports, retrains, scores and prints the results. Here a night is five minutes long.
  nightly:
    profiles: [loop]
    build: {context: ., target: train}
    init: true
    entrypoint: [bash, -c]
    command:
      - >-
        while sleep 300; do
        bash /examples/nightly.sh /bundle/shop/events.csv /bundle/shop/items.csv /bundle
        /state/picks.parquet --preset quick --encoder none;
        segue results /state/export --report /state/results.html;
        done
    environment:
      SEGUE_REDIS_URL: redis://redis:6379/0
      SEGUE_ERASURE_KEY: ${SEGUE_ERASURE_KEY:-}
      EXPORT_DIR: /state/export
    volumes: ["bundle:/bundle", "cache:/cache", "nightly:/state", "./examples:/examples:ro"]
    depends_on:
      segue: {condition: service_healthy}

  locust:
    profiles: [load]
    build: {context: ., target: loadtest}
    init: true
    volumes: ["bundle:/bundle:ro"]
    depends_on:
      segue: {condition: service_healthy}

volumes:
  bundle:
  cache:
  nightly:
  prometheus:
  redis:
