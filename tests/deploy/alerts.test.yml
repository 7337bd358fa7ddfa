rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy service with many new visitors and one late version raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="segue"}', values: 1x40}
      - {series: segue_store_up, values: 1x40}
      - {series: 'segue_requests_total{route="/recommend",status="200"}', values: 0+1000x40}
      - {series: 'segue_requests_total{route="/recommend",status="422"}', values: 0+500x40}
      - {series: 'segue_requests_total{route="/recommend",status="503"}', values: 0+5x40}
      - {series: 'segue_request_seconds_bucket{model="a",le="0.1"}', values: 0+995x40}
      - {series: 'segue_request_seconds_bucket{model="a",le="1.0"}', values: 0+1000x40}
      - {series: 'segue_request_seconds_bucket{model="a",le="+Inf"}', values: 0+1000x40}
      - {series: segue_impressions_total, values: 0+1000x40}
      - {series: 'segue_fallbacks_total{reason="no_history"}', values: 0+600x40}
      - {series: 'segue_fallbacks_total{reason="unknown_items"}', values: 0+90x40}
      - {series: segue_model_created_timestamp_seconds, values: -172800x40}
      - {series: 'segue_reloads_total{result="ok"}', values: 0+1x40}
      - {series: 'segue_reloads_total{result="failed"}', values: 0x10 2x30}
      - {series: segue_impressions_dropped_total, values: 0x10 50x30}
      - {series: 'segue_slot_reloads_total{result="ok"}', values: 0+1x40}
      - {series: segue_empty_lists_total, values: 0+40x40}
      - {series: segue_short_lists_total, values: 0+200x40}
      - {series: 'segue_mistakes_total{rule="pin"}', values: 0+400x40}
      - {series: segue_unknown_items_total, values: 0+150x40}
      - {series: segue_history_items_total, values: 0+1000x40}
      - {series: segue_slot_faults, values: 0x10 1 1 0x28}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: []}

  - name: a replica that stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="segue",instance="a"}', values: 1 1 0x10}
      - {series: 'up{job="segue",instance="b"}', values: 1x12}
    alert_rule_test:
      - {alertname: SegueDown, eval_time: 3m}
      - alertname: SegueDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: segue, instance: a}
            exp_annotations: {summary: Segue does not answer Prometheus.}

  - name: no replica at all
    interval: 1m
    input_series: []
    alert_rule_test:
      - alertname: SegueDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: segue}
            exp_annotations: {summary: Segue does not answer Prometheus.}

  - name: errors that probes outnumber
    interval: 1m
    input_series:
      - {series: 'segue_requests_total{route="/readyz",status="200"}', values: 0+10000x20}
      - {series: 'segue_requests_total{route="/recommend",status="200"}', values: 0+1000x20}
      - {series: 'segue_requests_total{route="/recommend",status="429"}', values: 0+7x20}
      - {series: 'segue_requests_total{route="/recommend",status="503"}', values: 0+7x20}
    alert_rule_test:
      - alertname: SegueErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Over 1% of calls fail or are turned away.}

  - name: one slow model beside a busy, quick one
    interval: 1m
    input_series:
      - {series: 'segue_request_seconds_bucket{model="a",mode="x",le="0.25"}', values: 0+97x20}
      - {series: 'segue_request_seconds_bucket{model="a",mode="x",le="0.5"}', values: 0+100x20}
      - {series: 'segue_request_seconds_bucket{model="a",mode="x",le="+Inf"}', values: 0+100x20}
      - {series: 'segue_request_seconds_bucket{model="b",le="0.25"}', values: 0+9000x20}
      - {series: 'segue_request_seconds_bucket{model="b",le="0.5"}', values: 0+9000x20}
      - {series: 'segue_request_seconds_bucket{model="b",le="+Inf"}', values: 0+9000x20}
    alert_rule_test:
      - alertname: SegueSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: a, mode: x}
            exp_annotations: {summary: a has a p99 above 250 ms.}

  - name: unknown items, a lost store, an old version and a broken new one
    interval: 1m
    input_series:
      - {series: segue_impressions_total, values: 0+1000x30}
      - {series: 'segue_fallbacks_total{reason="unknown_items"}', values: 0+110x30}
      - {series: segue_store_up, values: 0x30}
      - {series: 'segue_model_created_timestamp_seconds{instance="a"}', values: -259200x30}
      - {series: 'segue_model_created_timestamp_seconds{instance="b"}', values: 0x30}
      - {series: 'segue_reloads_total{result="failed"}', values: 0+1x30}
    alert_rule_test:
      - alertname: SegueFallbacks
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, reason: unknown_items}
            exp_annotations: {summary: "Over 10% of answers fall back, for unknown_items."}
      - alertname: SegueStoreDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The history store does not answer.}
      - alertname: SegueStaleModel
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The live version is over three days old.}
      - alertname: SegueReloadFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, result: failed}
            exp_annotations:
              summary: A new version fails to load, and the old one is still serving.

  - name: a journal that goes on dropping lists, and a slots file that is refused
    interval: 1m
    input_series:
      - {series: segue_impressions_dropped_total, values: 0+10x20}
      - {series: 'segue_slot_reloads_total{result="failed"}', values: 0x5 1x15}
    alert_rule_test:
      - {alertname: SegueJournalDrops, eval_time: 8m}
      - {alertname: SegueSlotsRefused, eval_time: 4m}
      - alertname: SegueJournalDrops
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The journal is dropping lists, so results will miss them."}
      - alertname: SegueSlotsRefused
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A changed slots file was refused, and the old slots are still serving.

  - name: a worker that falls behind, and answers that the bundle has ever less part in
    interval: 1m
    input_series:
      - {series: 'segue_feed_lag_seconds{instance="slow"}', values: 0x5 30x200}
      - {series: 'segue_store_up{instance="slow"}', values: 1x200}
      - {series: 'segue_feed_lag_seconds{instance="cut-off"}', values: 30x200}
      - {series: 'segue_store_up{instance="cut-off"}', values: 0x200}
      - {series: segue_answered_items_total, values: 0+100x200}
      - {series: segue_answered_new_items_total, values: 0+50x100 5090+90x100}
    alert_rule_test:
      - {alertname: SegueFeedLag, eval_time: 8m}
      - {alertname: SegueManyNewItems, eval_time: 100m}
      - alertname: SegueFeedLag
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: slow}
            exp_annotations: {summary: A worker is over 10 s behind the store's events and edits.}
      - alertname: SegueManyNewItems
        eval_time: 200m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Over 80% of the items in answers are new to the bundle.}

  - name: lists that go bad in one busy slot, and in one that is too quiet to judge
    interval: 1m
    input_series:
      - {series: 'segue_impressions_total{slot="home",arm="a"}', values: 0+50x60}
      - {series: 'segue_impressions_total{slot="home",arm="b"}', values: 0+50x60}
      - {series: 'segue_empty_lists_total{slot="home"}', values: 0+10x60}
      - {series: 'segue_short_lists_total{slot="home"}', values: 0+30x60}
      - {series: 'segue_mistakes_total{slot="home",rule="pin"}', values: 0+100x60}
      - {series: 'segue_mistakes_total{slot="home",rule="boost"}', values: 0x60}
      - {series: 'segue_impressions_total{slot="quiet"}', values: 0+2x60}
      - {series: 'segue_empty_lists_total{slot="quiet"}', values: 0+1x60}
      - {series: 'segue_short_lists_total{slot="quiet"}', values: 0+1x60}
      - {series: 'segue_mistakes_total{slot="quiet",rule="pin"}', values: 0+2x60}
      - {series: segue_unknown_items_total, values: 0+30x60}
      - {series: segue_history_items_total, values: 0+100x60}
      - {series: segue_slot_faults, values: 1x60}
    alert_rule_test:
      - {alertname: SegueEmptyLists, eval_time: 8m}
      - {alertname: SegueShortLists, eval_time: 25m}
      - alertname: SegueEmptyLists
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, slot: home}
            exp_annotations:
              summary: Over 5% of a slot's lists are empty.
      - alertname: SegueShortLists
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, slot: home}
            exp_annotations:
              summary: Over 25% of a slot's lists have fewer items than were asked for.
      - alertname: SegueMistakes
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, slot: home, rule: pin}
            exp_annotations:
              summary: A pin does nothing in most of a slot's lists.
      - alertname: SegueUnknownItems
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 20% of the items in histories are unknown.
      - alertname: SegueSlotNotInForce
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A stored slot or an experiment is not in force.

  - name: lists that narrow for three hours, and then only because the traffic has fallen
    interval: 5m
    input_series:
      - {series: segue_catalog_shown_ratio, values: 0.6x312 0.2x72}
      - {series: segue_impressions_total, values: 0+1000x348 348100+100x36}
    alert_rule_test:
      - {alertname: SegueNarrowLists, eval_time: 26h30m}
      - {alertname: SegueNarrowLists, eval_time: 31h}
      - alertname: SegueNarrowLists
        eval_time: 28h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Under half as much of the catalog is shown as a day ago, to as much traffic.
