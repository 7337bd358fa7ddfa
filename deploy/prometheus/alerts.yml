# docs/deploying.md says what to do about each of these.
groups:
  - name: segue
    rules:
      - alert: SegueDown
        expr: up{job="segue"} == 0 or absent(up{job="segue"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Segue does not answer Prometheus.

      # Probes and scrapes always succeed, and would thin out the share on a quiet service.
      - alert: SegueErrors
        expr: |
          sum(rate(segue_requests_total{status=~"429|5.."}[5m]))
            / sum(rate(segue_requests_total{route!~"/healthz|/readyz|/metrics"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of calls fail or are turned away.

      - alert: SegueStoreDown
        expr: segue_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The history store does not answer.

      - alert: SegueFeedLag
        expr: segue_feed_lag_seconds > 10 and segue_store_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker is over 10 s behind the store's events and edits.

      - alert: SegueManyNewItems
        expr: |
          sum(rate(segue_answered_new_items_total[30m]))
            / sum(rate(segue_answered_items_total[30m])) > 0.8
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Over 80% of the items in answers are new to the bundle.

      - alert: SegueJournalDrops
        expr: sum(rate(segue_impressions_dropped_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The journal is dropping lists, so results will miss them.

      - alert: SegueSlow
        expr: |
          histogram_quantile(0.99, sum by (model, mode, le) (rate(segue_request_seconds_bucket[5m])))
            > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has a p99 above 250 ms."

      # A visitor with no history is no fault.
      - alert: SegueFallbacks
        expr: |
          sum by (reason) (rate(segue_fallbacks_total{reason!="no_history"}[10m]))
            / scalar(sum(rate(segue_impressions_total[10m]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of answers fall back, for {{ $labels.reason }}."

      # A slot needs a list every 10 s for its share to mean something.
      - alert: SegueEmptyLists
        expr: |
          sum by (slot) (rate(segue_empty_lists_total[10m]))
            / (sum by (slot) (rate(segue_impressions_total[10m])) > 0.1) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of a slot's lists are empty.

      - alert: SegueShortLists
        expr: |
          sum by (slot) (rate(segue_short_lists_total[10m]))
            / (sum by (slot) (rate(segue_impressions_total[10m])) > 0.1) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 25% of a slot's lists have fewer items than were asked for.

      - alert: SegueMistakes
        expr: |
          sum by (slot, rule) (rate(segue_mistakes_total[10m]))
            / on (slot) group_left () (sum by (slot) (rate(segue_impressions_total[10m])) > 0.1) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.rule }} does nothing in most of a slot's lists."

      - alert: SegueUnknownItems
        expr: |
          sum(rate(segue_unknown_items_total[30m])) / sum(rate(segue_history_items_total[30m])) > 0.2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 20% of the items in histories are unknown.

      # What is normal depends on the catalog and the traffic, so it is set against the day before.
      - alert: SegueNarrowLists
        expr: |
          max(segue_catalog_shown_ratio) < 0.5 * max(segue_catalog_shown_ratio offset 1d)
            and sum(rate(segue_impressions_total[1h]))
              > 0.8 * sum(rate(segue_impressions_total[1h] offset 1d))
            and sum(rate(segue_impressions_total[1h])) > 0.1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Under half as much of the catalog is shown as a day ago, to as much traffic.

      - alert: SegueSlotNotInForce
        expr: max(segue_slot_faults) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A stored slot or an experiment is not in force.

      - alert: SegueStaleModel
        expr: time() - min(segue_model_created_timestamp_seconds) > 3 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The live version is over three days old.

      # A worker retries at least once a minute, so a version that was only late clears in time.
      - alert: SegueReloadFailed
        expr: increase(segue_reloads_total{result="failed"}[3m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A new version fails to load, and the old one is still serving.

      - alert: SegueSlotsRefused
        expr: sum(increase(segue_slot_reloads_total{result="failed"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A changed slots file was refused, and the old slots are still serving.
