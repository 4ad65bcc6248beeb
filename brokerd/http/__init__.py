"""The HTTP listener: the web console, /healthz and /metrics."""
