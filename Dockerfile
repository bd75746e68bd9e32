# Any glibc image with Python 3.11 to 3.14 and its venv module.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PATH=/opt/kernelface/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
# Dependencies first, so that a change to the code reuses their layer.
COPY constraints.txt ./
RUN python3 -m venv /opt/kernelface && pip install --only-binary :all: --no-deps --requirement constraints.txt
COPY pyproject.toml README.md LICENSE ./
COPY app app
# With every version already in place, this fails if constraints.txt contradicts pyproject.toml.
RUN pip install --constraint constraints.txt ".[postgres,heic]" \
    && pip uninstall --yes pip setuptools \
    && find /opt/kernelface -type d -name tests -prune -exec rm -r {} +
# A mirror of Hugging Face, if the build needs one.
ARG HF_ENDPOINT
# An image without the networks names few people from photos, so it is built only on request.
ARG NETWORKS=required
RUN XDG_CACHE_HOME=/opt/kernelface/cache kernelface weights pull || { \
        echo "THE FACE NETWORKS COULD NOT BE FETCHED. Name a mirror with --build-arg HF_ENDPOINT=..., or pass"; \
        echo "--build-arg NETWORKS=optional for an image without them, which tries again each time that it starts."; \
        [ "$NETWORKS" = optional ]; }

FROM ${BASE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp kernelface \
    && install --directory --owner 10001 --group 10001 --mode 700 /data/models_store
COPY --from=build /opt/kernelface /opt/kernelface
ENV PATH=/opt/kernelface/bin:$PATH \
    HOME=/tmp \
    XDG_CACHE_HOME=/opt/kernelface/cache \
    KERNELFACE_STORE=/data/models_store \
    KERNELFACE_HOST=0.0.0.0 \
    KERNELFACE_PORT=8000
USER 10001:10001
WORKDIR /data
# /tmp holds large enrolments and the workers' metrics. As a volume, it stays writable under --read-only.
VOLUME ["/data/models_store", "/tmp"]
EXPOSE 8000
# Not /readyz: restarting the container would not cure an outage of the database.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python", "-c", "import os, sys, http.client as h; c = h.HTTPConnection('127.0.0.1', int(os.environ['KERNELFACE_PORT'])); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["kernelface"]
CMD ["serve"]
