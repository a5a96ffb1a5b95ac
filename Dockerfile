# Workers for the hosted backends. The image holds no torch, no data and no keys.
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY app app
COPY workers workers
COPY configs configs
RUN python -m venv /opt/tgrpo && /opt/tgrpo/bin/pip install --no-cache-dir --constraint constraints.txt '.[tinker,mcp]' openai

FROM python:3.11-slim
COPY --from=build /opt/tgrpo /opt/tgrpo
RUN useradd --create-home --uid 1000 tgrpo && install -d -o tgrpo -g tgrpo /home/tgrpo/.cache
USER tgrpo
WORKDIR /home/tgrpo
ENV PATH=/opt/tgrpo/bin:$PATH PYTHONUNBUFFERED=1
CMD ["tgrpo", "worker", "all"]
