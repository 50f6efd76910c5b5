"""Serving many clients over Streamable HTTP.

server       the listening socket, the clock, and the drain
connection   limits on a slow client, an oversized head and pipelining
app          the ASGI app: routes
access       who may come in: Host, Origin and tokens
request      headers and body
sessions     the two eras: a session that lasts, or a request that stands alone
response     one response, as JSON or as a stream of events
prometheus   /metrics
"""
