"""Watches buckets and directories, and reports each new or changed object as a write."""
