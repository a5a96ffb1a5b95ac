#!/bin/sh
# Creates .venv, unless a working one is there. Usage: make-venv.sh [PYTHON]
set -eu
if .venv/bin/pip --version >/dev/null 2>&1; then exit 0; fi
stop() { echo "$*" >&2; exit 2; }
satisfies() { "$1" -c "import sys; sys.exit(not ($2))" 2>/dev/null; }

python=${1:-}
for name in python3 python3.13 python3.12 python3.11; do
  if [ -z "$python" ] && satisfies "$name" '(3, 11) <= sys.version_info < (3, 14)'; then python=$name; fi
done
python=${python:-python3}
satisfies "$python" 'sys.version_info >= (3, 11)' || stop "$python is not Python 3.11 or newer. Install one," \
  "as with 'brew install python@3.13', 'apt install python3.11' or 'uv python install 3.13', or name one: make PYTHON=path"
satisfies "$python" 'sys.version_info < (3, 14)' ||
  echo "The pins are checked for Python 3.11 to 3.13. If $python fails, delete .venv and run: make PYTHON=python3.13" >&2
satisfies "$python" 'sys.platform != "darwin" or __import__("platform").machine() == "arm64"' ||
  stop "torch has no build for Intel Macs. On Apple silicon, name a Python for arm64: make PYTHON=path"

if ! "$python" -c 'import ensurepip' 2>/dev/null; then # Debian and Ubuntu ship it in a package of its own
  package=$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')
  sh "$(dirname "$0")/apt-install.sh" "$package" || stop "$python cannot create .venv. Install $package, and run make again."
fi
"$python" -m venv .venv || stop "Delete .venv, and run make again."
