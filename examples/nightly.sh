#!/usr/bin/env bash
# Retrain on the latest export, and write every user's top 10. For cron or a systemd timer:
#
#     examples/nightly.sh events.csv products.csv bundles/shop picks.parquet [train flags]
#
# A service on the same bundle switches to the new version by itself.
set -euo pipefail

if (($# < 4)); then
  echo "Usage: $0 LOG ITEMS BUNDLE OUT [train flags]" >&2
  exit 2
fi
log=$1 items=$2 bundle=$3 out=$4
shift 4

# The first run trains from the start. Later ones go on from the live version, which is quicker.
if [[ -f $bundle/current ]]; then set -- --warm-start "$@"; fi

status=0
segue train "$log" --items "$items" --out "$bundle" --keep 7 "$@" || status=$?

# 3 means that the gate refused the new version. The old one is still live, and still worth scoring
# with. The job fails all the same, so that someone looks.
if ((status == 0 || status == 3)); then
  segue score "$bundle" "$log" --out "$out"
fi
exit "$status"
