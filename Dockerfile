FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/tokenthrift \
    && /opt/tokenthrift/bin/pip install --no-cache-dir "/source[postgresql,vertex]"

FROM python:3.11-slim
COPY --from=build /opt/tokenthrift /opt/tokenthrift
RUN useradd --uid 10001 --create-home tokenthrift && install -d -o tokenthrift -m 700 /data
USER 10001

# It listens on all of the container's addresses, so it starts only with TOKENTHRIFT_ADMIN_TOKEN,
# and either TOKENTHRIFT_PROVIDER_KEY or TOKENTHRIFT_ACCESS=pass-through. See docs/security.md.
ENV PATH=/opt/tokenthrift/bin:$PATH \
    TOKENTHRIFT_HOST=0.0.0.0 \
    TOKENTHRIFT_PORT=8787 \
    TOKENTHRIFT_DATA_DIR=/data
VOLUME /data
EXPOSE 8787
HEALTHCHECK --start-period=15s CMD python -c "import http.client as h; \
    c = h.HTTPConnection('127.0.0.1', $TOKENTHRIFT_PORT); c.request('GET', '/healthz'); \
    assert c.getresponse().status == 200"
ENTRYPOINT ["tokenthrift"]
CMD ["serve"]
