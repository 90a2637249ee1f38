# The build context is the folder that make dist fills.
# Debian 12's nft crashes on a node where nft 1.1.2 or later has written a set.
ARG BASE=docker.io/library/debian:13-slim
FROM $BASE
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bird2 keepalived nftables \
    && rm -rf /var/lib/apt/lists/*
ARG TARGETARCH
COPY linux_$TARGETARCH/holdfast-agent /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/holdfast-agent"]
