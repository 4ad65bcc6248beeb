# From the root of a checkout:
#   docker build -f deploy/Dockerfile -t brokerd .
#   docker run -d --name brokerd -v brokerd:/data -p 4021:4021 brokerd
#   docker exec brokerd brokerd status

FROM python:3.12-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY pyproject.toml hatch_build.py README.md LICENSE ./
COPY protocol protocol
COPY client client
COPY brokerd brokerd
RUN python -m venv /opt/brokerd && /opt/brokerd/bin/pip install --no-cache-dir '.[cluster]' \
    && /opt/brokerd/bin/brokerd --version | grep compiled

FROM python:3.12-slim
COPY --from=build /opt/brokerd /opt/brokerd
RUN groupadd --gid 10001 brokerd \
    && useradd --uid 10001 --gid 10001 --home-dir /data --no-create-home brokerd \
    && install -d -o brokerd -g brokerd -m 0700 /data /key
ENV PATH=/opt/brokerd/bin:$PATH
ENV BROKERD_DATA=/data
ENV BROKERD_LISTEN=0.0.0.0:4021
ENV BROKERD_TLS=true
USER 10001:10001
VOLUME /data
EXPOSE 4021 4022 4023
# It needs no HTTP, so it works whatever BROKERD_HTTP is.
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["brokerd", "status"]
ENTRYPOINT ["brokerd"]
CMD ["serve"]
