"""The speed tables of docs/speed.md."""
