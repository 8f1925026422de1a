"""The accuracy tables of docs/results.md."""
