# An image with Ray and rayenv. From the top of the checkout:
#   scripts/wheel && docker build -f deploy/Dockerfile -t ray-with-rayenv dist
FROM python:3.11-slim-bookworm

# KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
COPY rayenv-*.whl /tmp/
RUN pip install --no-cache-dir /tmp/rayenv-*.whl 'ray[default]==2.61.0' && useradd --create-home ray
USER ray
ENV RAYENV=1

# To have an env ready before the first job, put its file beside the wheel:
#   COPY env.yaml /tmp/
#   RUN rayenv prepare /tmp/env.yaml
