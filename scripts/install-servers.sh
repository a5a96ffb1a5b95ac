#!/bin/sh
# Installs one of the servers that `make integration` tests against, into a folder of its own.
# Usage: install-servers.sh frameworks|llama|prometheus|redis6|skyrl FOLDER.
# It needs micromamba, and for prometheus and redis6 a Debian machine.
set -eu
name=$1
mkdir -p "$(dirname "$2")"
folder=$(cd "$(dirname "$2")" && pwd)/$(basename "$2")
rm -rf "$folder"

from_conda_forge() {
  command -v micromamba >/dev/null || { echo "Install micromamba, which fetches $name from conda-forge." >&2; exit 1; }
  micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$@" >/dev/null
}

case $name in
frameworks) # agents that users already have, in an environment of their own
  .venv/bin/python -m venv "$folder"
  "$folder/bin/python" -m pip install --quiet --constraint constraints.txt \
    openai-agents langgraph langchain-openai 'pydantic-ai-slim[openai]' 'smolagents[openai]'
  command -v node >/dev/null || micromamba create --quiet --yes --prefix "$folder/node" --channel conda-forge nodejs >/dev/null
  ;;
llama)
  from_conda_forge 'llama.cpp=*=cpu*'
  ;;
prometheus) # Debian's packages are unpacked here, so that no service is started
  mkdir -p "$folder/lists/partial"
  set -- -qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder"
  apt-get "$@" update
  cd "$folder"
  apt-get "$@" download prometheus
  apt-get "$@" download promtool 2>/dev/null || true # a package of its own since Debian 13
  for package in *.deb; do dpkg-deb --extract "$package" .; done
  ;;
skyrl) # it pins its own transformers and peft, and pip alone would fetch torch with several GB of CUDA
  from_conda_forge python=3.12 pytorch-cpu pip
  "$folder/bin/python" -m pip install --quiet 'skyrl[tinker,jax]==0.5.0' jax==0.12.1 jaxlib==0.12.1 flax==0.12.12 uv
  ;;
redis6) # Debian 11 has Redis 6.0.16, as Ubuntu 22.04 does. Its packages are unpacked here, and not installed.
  # shellcheck disable=SC2016 # apt fills it in
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$')
  mkdir -p "$folder/lists/partial" "$folder/bin"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bullseye main" >"$folder/sources.list"
  set -- -qq -o "Dir::Etc::SourceList=$folder/sources.list" -o Dir::Etc::SourceParts=none \
    -o "Dir::State::Lists=$folder/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$folder"
  apt-get "$@" update
  cd "$folder"
  apt-get "$@" download redis-tools libssl1.1 libjemalloc2 liblua5.1-0 liblzf1 lua-cjson lua-bitop libatomic1
  for package in *.deb; do dpkg-deb --extract "$package" root; done
  ln -s redis-check-rdb root/usr/bin/redis-server # one program, which acts by the name that it is called
  printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' \
    "$(echo "$folder"/root/usr/lib/*-linux-*)" "$folder/root/usr/bin/redis-server" >bin/redis-server
  chmod +x bin/redis-server
  ;;
esac
touch "$folder/.installed"
