# PostgreSQL, and two replicas behind nginx. docs/operating.md has the commands.
name: kernelface

x-service: &service
  restart: unless-stopped
  logging: {driver: local}  # unlike the default, it rotates. Each frame from a Desk writes a line

x-locked-down: &locked-down
  <<: *service
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *locked-down
  build: .
  environment:
    KERNELFACE_API_KEY: ${KERNELFACE_API_KEY:?set it to the output of openssl rand -hex 24}
    KERNELFACE_IDENTIFY_KEY: ${KERNELFACE_IDENTIFY_KEY:-}
    KERNELFACE_DATABASE_URL: postgresql://kernelface@database/kernelface
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it to the output of openssl rand -hex 24}
  volumes:
    - weights:/data/models_store  # the networks, if the build could not fetch them; galleries are in the database
  stop_grace_period: 30s  # requests get 25 s to finish
  depends_on:
    database: {condition: service_healthy}

services:
  database:
    <<: *service
    image: postgres:15
    # By default, an error's log entry quotes its statement and the values at fault.
    command: [postgres, -c, log_error_verbosity=terse, -c, log_min_error_statement=panic]
    environment:
      POSTGRES_USER: kernelface
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that initialises a new volume answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, kernelface]
      interval: 2s
      retries: 30

  replica-1: *replica
  replica-2: *replica

  proxy:
    <<: *locked-down
    image: nginx:stable-alpine
    user: nginx
    tmpfs: [/tmp]
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/nginx.conf:ro
    ports:
      - 127.0.0.1:8000:8080  # add TLS before publishing it further
    # nginx looks the replicas up once, so it restarts when compose replaces one.
    depends_on:
      replica-1: {condition: service_healthy, restart: true}
      replica-2: {condition: service_healthy, restart: true}

  # Started by `docker compose --profile camera up -d`. For a second camera, copy this service with other variables.
  camera:
    <<: *locked-down
    profiles: [camera]
    build: .
    command: [watch, --checkin]  # add options such as --region here. With --json or --names, the log keeps names
    environment:
      KERNELFACE_URL: http://proxy:8080
      KERNELFACE_API_KEY: ${CAMERA_KEY:-}  # an identify key, whose label names the door
      KERNELFACE_CAMERA: ${KERNELFACE_CAMERA:-}
      KERNELFACE_CAMERA_PASSWORD: ${KERNELFACE_CAMERA_PASSWORD:-}
    healthcheck: {disable: true}  # the image's check looks for a server. GET /doors shows whether the camera works
    depends_on: [proxy]

volumes:
  database:
  weights:
