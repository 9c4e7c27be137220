FROM rust:1.95 AS build
WORKDIR /source
COPY . .
RUN scripts/build-static

FROM scratch
COPY --from=build /source/target/static/bootapply /bootapply
# Numeric, so that a kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/bootapply"]
