#!/bin/sh
# Installs Redis with the system's package manager, unless a server is already on PATH.
set -eu
have() { command -v "$1" >/dev/null 2>&1; }
have_server() { have redis-server || have valkey-server; }
as_root() { sh "$(dirname "$0")/as-root.sh" "$@"; }
if have_server; then exit 0; fi

echo "Redis is not installed." >&2
if have brew; then
  brew install redis
elif have apt-get; then
  sh "$(dirname "$0")/apt-install.sh" redis-server
elif have dnf; then
  as_root dnf install -y valkey || as_root dnf install -y redis
elif have pacman; then
  as_root pacman -S --noconfirm valkey
elif have zypper; then
  as_root zypper install -y redis
fi || true

if ! have_server; then
  echo "Put redis-server or valkey-server on PATH, and run make again." >&2
  echo "Homebrew and conda install it without root: brew install redis, or conda install -c conda-forge redis-server." >&2
  exit 2
fi
