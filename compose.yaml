# Kafka, a learner, the API and made-up house sales. The dashboard is at http://127.0.0.1:8000/
name: stream-linreg

x-app: &app
  build:
    context: .
    dockerfile: services/app/Dockerfile
  init: true
  restart: unless-stopped

x-stream: &stream
  STREAM_LINREG_KAFKA: kafka:19092
  STREAM_LINREG_TOPIC: house-sales

services:
  kafka:
    image: apache/kafka:4.3.2
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:19093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:19093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 5s
      timeout: 20s
      retries: 24

  # The learner never creates a topic. This does, sends the first sales and ends.
  topic:
    <<: *app
    command: [demo, --produce-only, --seconds, "0"]
    restart: "no"
    environment: *stream
    depends_on:
      kafka: { condition: service_healthy }

  producer:
    <<: *app
    command: [demo, --produce-only]
    environment: *stream
    depends_on:
      topic: { condition: service_completed_successfully }

  learner:
    <<: *app
    command: [learn]
    environment:
      <<: *stream
      STREAM_LINREG_LABEL: price
      STREAM_LINREG_STORE: /store
    volumes: ["store:/store"]
    depends_on:
      topic: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD, stream-linreg, snapshot]
      interval: 10s
      start_period: 60s

  api:
    <<: *app
    command: [serve]
    ports: ["127.0.0.1:8000:8000"]
    environment:
      <<: *stream
      STREAM_LINREG_STORE: /store
      STREAM_LINREG_HOST: 0.0.0.0
      # Only this machine can reach the published port. Set tokens before you widen it.
      STREAM_LINREG_NO_AUTH: "true"
    volumes: ["store:/store:ro"]
    depends_on:
      learner: { condition: service_started }
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/readyz")
      interval: 5s
      start_period: 60s

volumes:
  kafka:
  store:
