# The build context is the folder that make dist fills.
# Debian 12's keepalived and nft are the ones that the lab has tested.
FROM debian:12-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends keepalived nftables \
    && rm -rf /var/lib/apt/lists/*
ARG TARGETARCH
COPY linux_$TARGETARCH/holdfast-agent /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/holdfast-agent"]
