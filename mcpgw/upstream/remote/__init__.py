"""Servers that are reached by URL. Nothing here is imported until one starts.

http, sse, websocket   the transports
link, posting          what they share: a request with its credentials, and messages that get no reply
events, failures       server-sent events, and the words for what went wrong
login, prompt          which token to send, and when a person is asked for a new one
oauth, tokens          the SDK's flows, and the file that every gateway on the machine shares
"""
