# Targets: cpu (the default) and gpu serve, train trains, and loadtest runs Locust.
# Segue's loops are compiled here for every CPU of the architecture, so no container waits for that.

FROM python:3.11-slim-bookworm AS base
ENV PYTHONUNBUFFERED=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
# GKE mounts a GPU's driver here, and doesn't tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# A new named volume takes the owner of the folder that it covers.
RUN useradd --create-home --uid 10001 segue && install -d -o segue -g segue /bundle /state /cache
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY models models
COPY training training
COPY service service
COPY cli cli

# PyPI's torch brings about 3 GB of CUDA. Without a GPU, set TORCH_INDEX to PyTorch's CPU index.
FROM base AS train
ARG TORCH_INDEX
RUN --mount=type=cache,target=/root/.cache/pip \
    pip install -c constraints.txt ${TORCH_INDEX:+--extra-index-url $TORCH_INDEX} \
    ".[cpu,train,postgres,s3]"
RUN python -m segue.kernels --every-cpu
ENV SEGUE_CACHE_DIR=/cache HF_HOME=/cache/huggingface
USER 10001
WORKDIR /home/segue
ENTRYPOINT ["segue"]
CMD ["demo", "--out", "/bundle", "--no-serve"]

FROM base AS loadtest
RUN --mount=type=cache,target=/root/.cache/pip pip install -c constraints.txt . locust
COPY deploy/loadtest deploy/loadtest
ENV LOCUST_HOST=http://segue:8000 LOCUST_EVENTS=/bundle/shop/events.csv
USER 10001
ENTRYPOINT ["locust", "-f", "deploy/loadtest/locustfile.py", "--headless", "--only-summary"]
CMD ["--users", "8", "--spawn-rate", "8", "--run-time", "60s"]

FROM base AS serving
# On this address Segue starts only with SEGUE_API_KEY or SEGUE_NO_AUTH set.
ENV SEGUE_BUNDLE=/bundle SEGUE_STATE_DIR=/state SEGUE_HOST=0.0.0.0 SEGUE_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD ["python", "-c", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['SEGUE_PORT'])); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["segue"]
CMD ["serve"]

# CUDA's libraries come as wheels, so the host need only supply the driver.
# Some of NVIDIA's source packages download on their own, so only wheels are taken.
FROM serving AS gpu
RUN --mount=type=cache,target=/root/.cache/pip \
    pip install --only-binary :all: -c constraints.txt ".[gpu,postgres,s3]"
RUN python -m segue.kernels --every-cpu
ENV SEGUE_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /home/segue

FROM serving AS cpu
RUN --mount=type=cache,target=/root/.cache/pip pip install -c constraints.txt ".[cpu,postgres,s3]"
RUN python -m segue.kernels --every-cpu
USER 10001
WORKDIR /home/segue
