"""Buckets and directories, through obstore, which is an optional extra."""
