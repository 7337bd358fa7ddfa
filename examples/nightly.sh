#!/usr/bin/env bash
# Export the journal, retrain on it and on LOG, and write every user's top 10. For cron or a timer:
#
#     examples/nightly.sh events.csv products.csv bundles/shop picks.parquet [train flags]
#
# A service on the same bundle switches to the new version by itself. If it has --state-dir or
# --redis-url, set SEGUE_STATE_DIR or SEGUE_REDIS_URL here too: each step then uses that store, and
# skips its erased users. EXPORT_DIR is where live events gather, by default beside the bundle.
# To count the day's events sooner, run `segue export` and `segue refresh --log` in between.
# An item that `segue refresh --replace` retired stays retired until ITEMS lists it again.
set -euo pipefail

if (($# < 4)); then
  echo "Usage: $0 LOG ITEMS BUNDLE OUT [train flags]" >&2
  exit 2
fi
logs=("$1") items=$2 bundle=$3 out=$4
export_dir=${EXPORT_DIR:-${bundle%/}-export}
shift 4

# The first run trains from the start. Later ones go on from the live version, which is quicker,
# unless its weights are a week old and must forget a user who has been erased.
if [[ -f $bundle/current ]]; then
  segue export "$bundle" --out "$export_dir"
  set -- --warm-start "$@"
fi
if [[ -d $export_dir ]]; then logs+=("$export_dir"); fi

status=0
segue train "${logs[@]}" --items "$items" --out "$bundle" --keep 7 "$@" || status=$?

# 3 means that the gate refused the new version. The old one is still live, and still worth scoring
# with. The job fails all the same, so that someone looks.
if ((status == 0 || status == 3)); then
  segue score "$bundle" "${logs[@]}" --out "$out"
fi
exit "$status"
