ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
ENV PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all:
COPY requirements/build.txt requirements/runtime.txt ./
# The environments have no pip of their own, which nothing needs at run time.
RUN python -m venv --without-pip /opt/build \
 && python -m pip --python /opt/build/bin/python install --no-compile --require-hashes -r build.txt \
 && python -m venv --without-pip /opt/inquest \
 && python -m pip --python /opt/inquest/bin/python install --no-compile --require-hashes -r runtime.txt
COPY pyproject.toml README.md LICENSE ./
COPY migrations migrations
COPY collector collector
# With no index, a dependency that the lock lacks fails the build.
RUN /opt/build/bin/python -m hatchling build --target wheel \
 && python -m pip --python /opt/inquest/bin/python install --no-compile --no-index dist/*.whl \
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
RUN inquest run --help >/dev/null && python -c "import cel_expr_python.cel, collector.mcp.server"
EXPOSE 8080
ENTRYPOINT ["inquest"]
CMD ["run"]
