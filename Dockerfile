ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY migrations migrations
COPY collector collector
# The environment has no pip of its own, which nothing needs at run time.
RUN python -m venv --without-pip /opt/inquest \
 && python -m pip --python /opt/inquest/bin/python install --no-cache-dir --no-compile . \
 && chmod -R a+rX /opt/inquest
# A read-only filesystem can keep no bytecode, so every start would compile anew. Hashes outlast a layer's timestamps.
RUN python -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/inquest/lib

FROM ${BASE}
LABEL org.opencontainers.image.title="Inquest" \
      org.opencontainers.image.description="A flight recorder and investigator for Kubernetes pod failures" \
      org.opencontainers.image.licenses="Apache-2.0"
# The base image leaves out the standard library's bytecode.
RUN python -m compileall -q -j 0 --invalidation-mode unchecked-hash -x '/(site-packages|tests?|idlelib|lib2to3)/' \
      "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && install -d -o 65532 -g 65532 /var/lib/inquest
COPY --from=build /opt/inquest /opt/inquest
ENV PATH=/opt/inquest/bin:$PATH \
    HOME=/var/lib/inquest \
    INQUEST_DATABASE=/var/lib/inquest/inquest.db
WORKDIR /var/lib/inquest
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
# A base that lacks a shared library fails here, and not in the cluster.
RUN inquest run --help >/dev/null
EXPOSE 8080
ENTRYPOINT ["inquest"]
CMD ["run"]
