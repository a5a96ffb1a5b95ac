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
  extra_hosts:
    - host.docker.internal:host-gateway
  volumes:
    - cache:/home/tgrpo/.cache

x-queue: &queue
  TGRPO_REDIS_URL: redis://:${TGRPO_REDIS_PASSWORD:-tgrpo-local-only}@redis:6379
  TGRPO_LOG_FORMAT:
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
    command: ["redis-server", "--save", "", "--requirepass", "${TGRPO_REDIS_PASSWORD:-tgrpo-local-only}"]
    environment:
      REDISCLI_AUTH: ${TGRPO_REDIS_PASSWORD:-tgrpo-local-only}
    ports:
      - 127.0.0.1:${TGRPO_REDIS_PORT:-6380}:6379
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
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
