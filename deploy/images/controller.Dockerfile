# The build context is the folder that make dist fills.
ARG BASE=docker.io/library/debian:13-slim
FROM --platform=$BUILDPLATFORM $BASE AS files
# Manifests of the upstream provider run the program from either path, so that they need only another image.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates \
    && install -D -m 644 -t /files/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt \
    && ln -s usr/local/bin/cloud-controller-manager /files/cloud-controller-manager

FROM scratch
ARG TARGETARCH
COPY --from=files /files/ /
COPY linux_$TARGETARCH/cloud-controller-manager /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/cloud-controller-manager"]
