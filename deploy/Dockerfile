# Built from the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.13.15
WORKDIR /source
COPY . .
# Further extras, separated by spaces, such as "s3 delta".
ARG EXTRAS=""
ENV UV_PROJECT_ENVIRONMENT=/opt/contract-ops UV_PYTHON_DOWNLOADS=never
RUN uv sync --frozen --no-dev --no-editable --no-cache --compile-bytecode $(printf -- '--extra %s ' deploy $EXTRAS)

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home monitor \
    && install -d -o monitor /opt/dagster /var/lib/contract-ops /workspace
COPY --from=build /opt/contract-ops /opt/contract-ops
COPY deploy/dagster.yaml deploy/workspace.yaml /opt/dagster/
ENV PATH=/opt/contract-ops/bin:$PATH \
    DAGSTER_HOME=/opt/dagster \
    DAGSTER_DISABLE_TELEMETRY=1 \
    CONTRACT_OPS_BOUNDARY_FOLDER=/var/lib/contract-ops/boundary
USER 10001
WORKDIR /workspace
CMD ["contract-ops", "--help"]
