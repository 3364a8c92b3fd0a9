# POSTGRES_PASSWORD=... MINIO_PASSWORD=... docker compose -f docker/compose.yaml up
name: pglake
services:
  postgres:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    # Under another host name the cluster would count as a copy of itself.
    hostname: pglake
    init: true
    stop_grace_period: 1m
    depends_on: [minio]
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/data"]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      PGLAKE_LOCATION: s3://lake/warehouse
      AWS_ENDPOINT_URL: http://minio:9000
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: pglake
      AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?}
      AWS_EC2_METADATA_DISABLED: "true"
  minio:
    image: ${MINIO_IMAGE:-quay.io/minio/minio}
    command: server /data
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["minio:/data"]
    environment:
      MINIO_ROOT_USER: pglake
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?}
volumes:
  postgres:
  minio:
