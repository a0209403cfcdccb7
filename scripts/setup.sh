#!/usr/bin/env bash
# Installs what `make` needs and is missing. Usage: setup.sh demo|test|peers|pins
set -euo pipefail
cd "$(dirname "$0")/.."

have() { command -v "$1" >/dev/null || [ -x "/usr/sbin/$1" ]; }

# install WHAT APT-PACKAGE DNF-PACKAGE BREW-PACKAGE
install() {
  local sudo=""
  [ "$(id -u)" = 0 ] || sudo=sudo
  echo "$1 is missing: installing it from the system's packages${sudo:+ (this may ask for your password)}." >&2
  if have brew; then
    brew install "$4"
  elif [ -n "$sudo" ] && ! have sudo; then
    echo "That takes root and there is no sudo. Have the package '$2' installed, then run this again." >&2
    exit 1
  elif have apt-get; then
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2" >/dev/null
  elif have dnf; then
    $sudo dnf install -y "$3"
  else
    echo "Found no apt-get, dnf or brew. Install $1, then run this again." >&2
    exit 1
  fi
}

PATH="$PATH:$PWD/.tools/bin"
if ! have uv; then
  python3 -c 'import ensurepip' 2>/dev/null || install "Python's venv" python3-venv python3 python
  echo "uv is missing: installing it into .tools/." >&2
  python3 -m venv .tools
  .tools/bin/pip install --quiet uv
fi

case "$1" in
  pins)
    uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-annotate --no-header \
      pyproject.toml -o constraints.txt
    exit
    ;;
  peers)
    [ -d .peers ] || uv venv --quiet --python .venv/bin/python .peers
    uv pip install --quiet --python .peers -r carbon_ingest_tests/benchmarks/peers.txt
    exit
    ;;
  test)
    target='.[test]'
    have pgbouncer || install PgBouncer pgbouncer pgbouncer pgbouncer
    have redis-server || install Redis redis-server redis redis
    have chromium || install Chromium chromium chromium chromium
    ;;
  demo) target=. ;;
esac

have initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null ||
  compgen -G '/opt/homebrew/opt/postgresql*/bin/initdb' >/dev/null ||
  install "PostgreSQL's server" postgresql postgresql-server postgresql@17

[ -d .venv ] || uv venv --quiet --python "${PYTHON:->=3.11,<3.14}" .venv
uv pip install --quiet --python .venv --compile-bytecode -c constraints.txt -e "$target"
