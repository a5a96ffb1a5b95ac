#!/bin/sh
# Installs the named packages on Debian or Ubuntu.
set -eu
echo "Installing $* with apt..." >&2
as_root() { sh "$(dirname "$0")/as-root.sh" "$@"; }
as_root apt-get update -qq || true # it fails for any one broken source, which these packages may not need
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
