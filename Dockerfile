FROM python:3.13-slim-trixie AS build
WORKDIR /source
COPY build_zipapp.py LICENSE pins.json pyproject.toml ./
COPY tools tools
COPY mcpgw mcpgw
RUN python build_zipapp.py --extra redis

FROM node:24-trixie-slim AS node

FROM python:3.13-slim-trixie
# What most servers are started with: npx, uvx and git. tini reaps the processes that they orphan.
# The base image has no bytecode, and the gateway's user could not write any.
COPY --from=node /usr/local/bin/node /usr/local/bin/
COPY --from=node /usr/local/lib/node_modules /usr/local/lib/node_modules
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx \
    && pip install --no-cache-dir uv==0.14.0 \
    && python -m compileall -q -x /test /usr/local/lib/python3.13 \
    && apt-get update \
    && apt-get install --yes --no-install-recommends git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 gateway
COPY --from=build /source/mcpgw.pyz /usr/local/bin/mcpgw

USER 1000
WORKDIR /home/gateway
# The first run unpacks the file. A volume that is mounted on one of these folders takes its owner from it.
RUN umask 077 && mkdir -p .config/mcp-gateway .local/state/mcpgw && mcpgw --version

EXPOSE 3000
HEALTHCHECK --interval=10s --start-period=10s CMD ["python", "-c", "from urllib.request import ProxyHandler, build_opener; build_opener(ProxyHandler({})).open('http://127.0.0.1:3000/health')"]
ENTRYPOINT ["tini", "--", "mcpgw"]
CMD ["--http", "0.0.0.0:3000"]
