"""Background calls and stored results. Nothing here is imported until one of them is needed.

A job runs only in the gateway that accepted it, and only that gateway's memory holds its arguments. The store holds
what others need: its status and its result. A finished status never changes, so whoever writes one first decides:
the job's own gateway, another that cancels it, or another that finds its gateway dead.
"""
