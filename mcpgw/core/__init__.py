"""The call path, and what runs beside it: jobs, audit, metrics, reload."""
