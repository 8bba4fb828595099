# What a shell example runs under. Servers get a free port on loopback, and curl reaches only the latest of them.
set -euo pipefail

stop_server() {
  if [[ -n ${server:-} ]]; then
    kill "$server"
    wait "$server"
  fi
}
trap stop_server EXIT

woodstar() {
  if [[ $1 != serve ]]; then
    command woodstar "$@"
    return
  fi
  stop_server
  local log
  log=$(mktemp -p .)
  [[ $* != *--grpc-port* ]] || set -- "$@" --grpc-port 0
  "$(type -P woodstar)" "$@" --host 127.0.0.1 --port 0 2>"$log" &
  server=$!
  until port=$(grep -oP '^Serving .* at http://127.0.0.1:\K\d+' "$log"); do
    kill -0 "$server" || { cat "$log" >&2; exit 1; }
    sleep 0.05
  done
}

curl() {
  command curl --silent --show-error --fail --noproxy '*' --connect-to "::127.0.0.1:$port" "$@"
}

git() {
  echo "+A new line"
}
