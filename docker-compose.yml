# Redis and a worker for each role. The coordinator runs on the host: make train RUN=name
# A variable without a value is passed on from .env or the shell, if it is set there.

x-worker: &worker
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 5m # on SIGTERM a worker finishes the calls that it has paid for
  depends_on:
    redis:
      condition: service_healthy
  healthcheck:
    test:
      - CMD
      - python
      - -Sc
      - >-
        import http.client, os; worker = http.client.HTTPConnection("127.0.0.1", os.environ["TGRPO_METRICS_PORT"]);
        worker.request("GET", "/health"); assert (reply := worker.getresponse()).status == 200, reply.read()
    interval: 5s
    timeout: 10s
    start_period: 1m
  extra_hosts:
    - host.docker.internal:host-gateway
  volumes:
    - cache:/home/tgrpo/.cache
    - redis:/redis:ro
  env_file: ${WORKER_VARIABLES_FILE:-/dev/null} # `make train` lists there the variables that a run's settings name
  entrypoint:
    - sh
    - -c
    - export TGRPO_REDIS_URL="redis://:$$(cat "$$PASSWORD_FILE")@redis:6379" && exec "$$@"
    - worker

x-queue: &queue
  PASSWORD_FILE: /redis/password
  TGRPO_REDIS_PASSWORD: # so that a new one restarts the workers too
  TGRPO_LOG_FORMAT:
  TGRPO_METRICS_PORT: "9464" # /metrics and /health, on the stack's own network
  TGRPO_METRICS_HOST: 0.0.0.0
  TGRPO_SETTING_VARIABLES:

x-policy: &policy
  PYTRIO_API_KEY:
  PYTRIO_BASE_URL:
  TINKER_API_KEY:
  TINKER_BASE_URL:
  TGRPO_MODEL_HUB:
  HF_ENDPOINT:
  HF_TOKEN:

services:
  redis:
    image: redis:7-alpine
    restart: unless-stopped
    user: redis
    # The password is TGRPO_REDIS_PASSWORD, or else one that the first start makes. It is kept in the volume.
    command:
      - sh
      - -ec
      - |
        password=$${TGRPO_REDIS_PASSWORD:-$$(cat "$$PASSWORD_FILE" 2>/dev/null || true)}
        password=$${password:-$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')}
        printf %s "$${password:?}" > "$$PASSWORD_FILE"
        exec redis-server - "$$@" <<END
        save ""
        requirepass "$$password"
        END
      - redis
    environment:
      PASSWORD_FILE: /data/password
      TGRPO_REDIS_PASSWORD:
    volumes:
      - redis:/data
    ports:
      - 127.0.0.1:${TGRPO_REDIS_PORT:-6380}:6379
    healthcheck:
      test: ["CMD-SHELL", 'REDISCLI_AUTH=$$(cat "$$PASSWORD_FILE") redis-cli ping | grep -q PONG']
      interval: 2s
      timeout: 3s
      retries: 15

  rollout:
    <<: *worker
    command: ["tgrpo", "worker", "rollout"]
    environment:
      <<: [*queue, *policy]
      DEEPSEEK_API_KEY:
      DEEPSEEK_SEARCH_URL:
      DEEPSEEK_SEARCH_PROXY:
      SERPER_API_KEY:
      TGRPO_SERPER_URL:
      TGRPO_SERPER_PROXY:
      TGRPO_SEARXNG_URL:
      TGRPO_SEARXNG_PROXY:
      S2_API_KEY:
      TGRPO_SCHOLAR_URL:
      TGRPO_SCHOLAR_PROXY:
      TGRPO_SCHOLAR_RPM:
      JINA_API_KEY:
      JINA_READER_BASE_URL:
      JINA_READER_PROXY:
      JINA_READER_HTTPS_PROXY:
      JINA_HTTPS_PROXY:
      JINA_RATE_LIMIT_RPM:
      TGRPO_SERVER_URL:
      TGRPO_SERVER_API_KEY:
      TGRPO_MCP_CONFIG:
      OPENAI_API_KEY: # these five are for a teacher
      OPENAI_BASE_URL:
      OPENROUTER_API_KEY:
      OPENROUTER_BASE_URL:
      TGRPO_JUDGE_PROXY:
      TGRPO_SEARCH_RPM:
      TGRPO_SAMPLER_RPM:

  judge:
    <<: *worker
    command: ["tgrpo", "worker", "judge"]
    environment:
      <<: *queue
      TOURNAMENT_JUDGE_BACKEND:
      TOURNAMENT_JUDGE_API_URL:
      TOURNAMENT_JUDGE_MODEL_NAME:
      TOURNAMENT_JUDGE_API_KEY:
      TOURNAMENT_JUDGE_LONG_CONTEXT:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      OPENROUTER_API_KEY:
      OPENROUTER_BASE_URL:
      RACE_JUDGE_API_URL:
      RACE_JUDGE_MODEL_NAME:
      RACE_JUDGE_API_KEY:
      TGRPO_EVALUATOR_RPM:
      TGRPO_JUDGE_PROXY:
      TGRPO_JUDGE_RPM:

  score:
    <<: *worker
    command: ["tgrpo", "worker", "score"]
    environment: *queue

  trainer:
    <<: *worker
    command: ["tgrpo", "worker", "trainer"]
    environment:
      <<: [*queue, *policy]

volumes:
  cache:
  redis:
