"""Serving many clients over Streamable HTTP.

server     the listening socket, the clock, and the drain
connection the limits on a slow or oversized head
app        the ASGI app: routes, and reading a body
access     who may come in: Host, Origin and tokens
sessions   the two eras: a session that lasts, or a request that stands alone
response   one response, as JSON or as a stream of events
"""
