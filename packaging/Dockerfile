# From the top of the tree: docker build -f packaging/Dockerfile -t ringcached:0.2.0 .
FROM debian:12-slim AS build
WORKDIR /ringcached
COPY bootstrap configure.ac Makefile.am ./
COPY packaging packaging
COPY src src
COPY t t
RUN ./bootstrap build && strip build/ringcached build/ringctl

FROM debian:12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libcurl4 libevent-2.1-7 \
        libevent-openssl-2.1-7 libevent-pthreads-2.1-7 libjansson4 libjemalloc2 liblz4-1 libssl3 \
        libncursesw6 libsystemd0 libwiredtiger0 libxxhash0 \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 11211 --home-dir /data ringcached \
    && install -d -o ringcached -g ringcached -m 700 /data
COPY --from=build /ringcached/build/ringcached /ringcached/build/ringctl /usr/local/bin/
USER 11211:11211
# The default data directory is under the working directory, for ringcached and ringctl alike.
WORKDIR /data
VOLUME /data
EXPOSE 11211
ENTRYPOINT ["ringcached"]
CMD ["-l", "*"]
