"""The formats that tasks and exporters both write: Ion files, and the URLs of requests."""
