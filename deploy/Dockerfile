# docker build -f deploy/Dockerfile --build-arg ARCHIVE=model_store/NAME.mar -t litebd:1 .
# The default is torch's CUDA build. For a CPU image, set TORCH_INDEX to the CPU index on PyTorch's install page.
# ONNX Runtime has no build for Python 3.15.
FROM python:3.14-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home litebd

ARG TORCH_INDEX=""
RUN pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch==2.16.0 torchvision==0.29.2

COPY pyproject.toml README.md LICENSE config.properties /src/
COPY litebd /src/litebd
COPY handlers /src/handlers
COPY deploy /src/deploy
COPY loadtest/locustfile.py /src/loadtest/
RUN pip install --no-cache-dir "/src[onnx]"

ARG ARCHIVE=model_store/demo.mar
ARG NAME=model
ARG WORKERS=1
# An archive is readable by its owner alone.
COPY --chown=10001:10001 ${ARCHIVE} /srv/model.mar
RUN litebd config /srv/model.mar --name "$NAME" --workers "$WORKERS" --output /srv/config.properties \
    && chmod 644 /srv/config.properties

USER 10001
WORKDIR /tmp
ENV HOME=/tmp ORT_DISABLE_TELEMETRY=1 NVIDIA_DRIVER_CAPABILITIES=compute,utility
# TorchServe binds loopback only. The nginx beside it checks the secret, which all replicas share.
ENTRYPOINT ["tini", "-g", "--"]
CMD ["torchserve", "--start", "--foreground", "--ncs", "--disable-token-auth", "--ts-config", "/srv/config.properties"]
