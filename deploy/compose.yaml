# docker compose -f deploy/compose.yaml up logitd    on the CPU
# docker compose -f deploy/compose.yaml up gpu       on a GPU
name: logitd

x-server: &server
  image: logitd
  build: ..
  # Published on the host's loopback only, since callers are not authenticated.
  ports: ["127.0.0.1:50051:50051", "127.0.0.1:9400:9400"]
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: 6g
  restart: unless-stopped
  stop_grace_period: 20s

services:
  logitd:
    <<: *server
    command: [--device=cpu, --allow_unauthenticated]

  gpu:
    <<: *server
    profiles: [gpu]
    command: [--device=cuda, --allow_unauthenticated]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
