# Builds for the platform that it runs on. For another, use `docker buildx build --platform`.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
# Linked statically, so that the runtime image needs no C library.
ENV CARGO_HOME=/cache/cargo RUSTFLAGS="-C target-feature=+crt-static"
WORKDIR /source
COPY . .
# The cache keeps compiled dependencies between builds. Cargo goes by file times, which
# say nothing across checkouts, so our own sources are touched to have them always rebuilt.
RUN --mount=type=cache,id=gar-operator,target=/cache,sharing=locked \
    host=$(rustc --print host-tuple) \
    && touch src/lib.rs src/main.rs \
    && cargo build --release --locked --target "$host" --target-dir "/cache/$host" --bin gar-operator \
    && cp "/cache/$host/$host/release/gar-operator" /gar-operator

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title=gar-operator org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /gar-operator /gar-operator
USER 65532:65532
ENTRYPOINT ["/gar-operator"]
