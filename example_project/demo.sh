#!/bin/sh
# Builds a copy of this project on a sandbox of its own, and removes both. `make demo` runs it.
set -eu
example=$(dirname "$0")
copy=$(mktemp -d)
trap 'streambuild sandbox down --project-dir "$copy" >/dev/null; rm -rf "$copy"' EXIT
trap 'exit 130' INT TERM
cp -R "$example"/* "$copy"
cd "$copy"
rm -f streambuild_local.toml

run() {
  printf '\n$ streambuild %s\n' "$*"
  streambuild "$@"
}

run sandbox up
run produce order_events sample_data/order_events.jsonl
run plan --select pipeline:pl__orders
run build --select pipeline:pl__orders --confirm DEPLOY_ORDERS --auto-approve

printf '\nWaiting for the events to flow from Kafka into the models...\n'
events=$(grep -c . sample_data/order_events.jsonl)
tries=60
until streambuild query "SELECT throwIf(count() < $events) FROM __source('order_events')" >/dev/null 2>&1; do
  tries=$((tries - 1))
  [ "$tries" -gt 0 ] || { streambuild status; exit 1; }
done

run query 'SELECT * FROM __ref("daily_summary") ORDER BY day'
run refresh
run query 'SELECT * FROM __ref("top_products") ORDER BY place'
run sandbox down

cat <<'NEXT'

Next:
  make ui                        the same project in your browser
  . .venv/bin/activate
  streambuild init my_project    a project of your own; docs/tutorial.md walks through it
NEXT
