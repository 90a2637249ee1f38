# The build context is the folder that make dist fills.
FROM --platform=$BUILDPLATFORM debian:13-slim AS certificates
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates

FROM scratch
ARG TARGETARCH
COPY --from=certificates /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# The upstream provider's path, so that its manifests need only another image.
COPY linux_$TARGETARCH/cloud-controller-manager /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/cloud-controller-manager"]
