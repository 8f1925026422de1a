"""Argument parsing and printing. torch is imported only after the arguments are parsed."""
