# `docker build .` builds the plain image, and `docker build --target helm .` the one with Helm and kustomize.
FROM rust:1.95 AS build
WORKDIR /source
COPY . .
RUN scripts/build-static

FROM rust:1.95 AS tools
COPY scripts /scripts
RUN /scripts/fetch-chart-tools "$(uname -m)" /tools

FROM scratch AS base
# The roots with which HTTPS sources are verified.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /source/target/static/bootapply /bootapply
# Numeric, so that a kubelet can verify runAsNonRoot.
USER 65532:65532

FROM base AS helm
COPY --from=tools /tools /
# Helm keeps its cache at home. With that in /tmp, a read-only root needs only one volume.
ENV HOME=/tmp PATH=/usr/local/bin
ENTRYPOINT ["/bootapply"]

# The last stage is the default.
FROM base AS plain
ENTRYPOINT ["/bootapply"]
