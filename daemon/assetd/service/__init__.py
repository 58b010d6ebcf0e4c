"""The daemon: starts the loops, and watches over them."""
