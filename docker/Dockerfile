# From the repository's root: docker build -f docker/Dockerfile .
FROM debian:12
COPY . /usr/src/pglake
RUN /usr/src/pglake/docker/install /usr/src/pglake /opt/pglake && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/pglake/bin:$PATH
VOLUME /data
EXPOSE 5432
HEALTHCHECK --start-period=2m CMD ["pglake", "doctor", "--dir", "/data"]
ENTRYPOINT ["/usr/src/pglake/docker/start"]
