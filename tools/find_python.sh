#!/bin/sh
# Prints an interpreter of the version in .python-version. $PYTHON, if set, is the only candidate.
version=$(cat "$(dirname "$0")/../.python-version")

print_if_matching() {
  "$1" -V 2>/dev/null | grep -qF "Python $version." && echo "$1" && exit 0
}

if [ -n "${PYTHON:-}" ]; then
  print_if_matching "$PYTHON"
else
  print_if_matching "python$version"
  print_if_matching python3
  print_if_matching "$(uv python find "$version" 2>/dev/null)"
  print_if_matching "$(pyenv prefix "$version" 2>/dev/null)/bin/python"
fi
echo "mmreclip needs Python $version: run 'uv python install $version', or pass PYTHON=/path/to/python$version to make." >&2
exit 1
