#!/bin/sh
# Installs Redis with the system's package manager, unless a server is already on PATH.
set -eu
have() { command -v "$1" >/dev/null 2>&1; }
if have redis-server || have valkey-server; then exit 0; fi

echo "Installing Redis..." >&2
sudo=""
[ "$(id -u)" = 0 ] || sudo=sudo
if have brew; then
  brew install redis
elif have apt-get; then
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq redis-server >/dev/null
elif have dnf; then
  $sudo dnf install -y valkey || $sudo dnf install -y redis
elif have pacman; then
  $sudo pacman -S --noconfirm valkey
elif have zypper; then
  $sudo zypper install -y redis
elif have apk; then
  $sudo apk add redis
else
  echo "No known package manager was found. Install redis-server or valkey-server, and put it on PATH." >&2
  exit 2
fi
