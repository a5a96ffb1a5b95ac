#!/bin/sh
# Installs torch's CPU build into .venv where CUDA is of no use. On Linux, the public index has only the CUDA build,
# which `make setup` installs afterwards if torch is still missing. Usage: install-torch.sh auto|cpu|cuda
set -eu
case $1 in
auto) if command -v nvidia-smi >/dev/null; then exit 0; fi ;;
cpu) ;;
cuda) exit 0 ;;
*) echo "TORCH=$1: choose auto, cpu or cuda." >&2; exit 2 ;;
esac
[ "$(uname -s)" = Linux ] || exit 0
torch=$(grep '^torch==' constraints.txt)

# It may be installed already, or lie in a folder of wheels that pip is set up to use.
if .venv/bin/pip install --quiet --no-deps --no-index "$torch" 2>/dev/null; then exit 0; fi
echo "Installing torch's CPU build, from PyTorch's own index..." >&2
.venv/bin/pip install --quiet --constraint constraints.txt uv
if .venv/bin/uv pip install --python .venv/bin/python --system-certs --no-deps --torch-backend cpu "$torch"; then exit 0; fi
if [ "$1" = cpu ]; then
  echo "PyTorch's index is out of reach. TORCH=cuda takes the public index's build, which also runs on a CPU." >&2
  exit 2
fi
echo "PyTorch's index is out of reach, so torch comes from the public index: 3 GB with CUDA. It also runs on a CPU." >&2
