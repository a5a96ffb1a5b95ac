#!/bin/sh
# Runs a command as root, through sudo for other users.
set -eu
if [ "$(id -u)" = 0 ]; then exec "$@"; fi
command -v sudo >/dev/null || { echo "This needs root, and there is no sudo: $*" >&2; exit 1; }
exec sudo "$@"
