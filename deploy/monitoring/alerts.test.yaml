rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: litebd_expected_purified_ratio{model="m"}
        values: 0.02x60
      # A confusable label: 9% purified, all day.
      - series: litebd_requests_total{model="m", verdict="unchanged", original_label="shirt"}
        values: 0+100x60
      - series: litebd_requests_total{model="m", verdict="purified", original_label="shirt"}
        values: 0+10x60
      # A rare label: always purified, but too few to mean anything.
      - series: litebd_requests_total{model="m", verdict="purified", original_label="bag"}
        values: 0+1x60
      # The target: an attack starts at 30 minutes.
      - series: litebd_requests_total{model="m", verdict="unchanged", original_label="dress"}
        values: 0+100x60
      - series: litebd_requests_total{model="m", verdict="purified", original_label="dress"}
        values: 0+2x29 60+50x30
      - series: litebd_refusals_total{model="m", cause="defense_failed"}
        values: 1x40 2x19
    alert_rule_test:
      - {eval_time: 29m, alertname: BackdoorInUse, exp_alerts: []}
      - {eval_time: 29m, alertname: DefenseFailing, exp_alerts: []}
      - eval_time: 50m
        alertname: BackdoorInUse
        exp_alerts:
          - exp_labels: {model: m, original_label: dress, severity: critical}
            exp_annotations:
              summary: "m: answers of dress are purified far more than calibration predicts"
      - eval_time: 50m
        alertname: DefenseFailing
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: "m: the classifier or the defense is failing on some requests"

  # Counters that are first seen at 500, and never move again.
  - interval: 1m
    input_series:
      - series: litebd_expected_purified_ratio{model="m"}
        values: 0.02x60
      - series: litebd_requests_total{model="m", verdict="unchanged", original_label="dress"}
        values: 0+10x60
      - series: litebd_requests_total{model="m", verdict="purified", original_label="dress"}
        values: _x20 500x40
      - series: litebd_refusals_total{model="m", cause="defense_failed"}
        values: _x20 500x40
    alert_rule_test:
      - {eval_time: 19m, alertname: DefenseFailing, exp_alerts: []}
      - eval_time: 21m
        alertname: DefenseFailing
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: "m: the classifier or the defense is failing on some requests"
      - eval_time: 27m
        alertname: BackdoorInUse
        exp_alerts:
          - exp_labels: {model: m, original_label: dress, severity: critical}
            exp_annotations:
              summary: "m: answers of dress are purified far more than calibration predicts"
      - {eval_time: 40m, alertname: BackdoorInUse, exp_alerts: []}
      - {eval_time: 40m, alertname: DefenseFailing, exp_alerts: []}

  # A multi-label model. The label that false alarms turn is never the highest, and an attack starts at 30 minutes.
  - interval: 1m
    input_series:
      - series: litebd_expected_purified_ratio{model="m"}
        values: 0.02x60
      - series: litebd_requests_total{model="m", verdict="unchanged", original_label="person"}
        values: 0+1000x60
      - series: litebd_requests_total{model="m", verdict="purified", original_label="weapon"}
        values: 0+15x29 450+100x30
      - series: litebd_labels_turned_total{model="m", label="weapon", turned="on"}
        values: 0+15x29 450+100x30
    alert_rule_test:
      - {eval_time: 29m, alertname: BackdoorInUse, exp_alerts: []}
      - eval_time: 50m
        alertname: BackdoorInUse
        exp_alerts:
          - exp_labels: {model: m, label: weapon, turned: "on", severity: critical}
            exp_annotations:
              summary: "m: weapon is turned on far more than calibration predicts"

  # A new scanner at 30 minutes: every label is unfamiliar, and false alarms rise, most of all on one. An attack joins
  # it at 60 minutes.
  - interval: 1m
    input_series:
      - {series: 'litebd_expected_purified_ratio{model="m"}', values: 0.01x90}
      - {series: 'litebd_witness_fitted{model="m"}', values: 1x90}
      - {series: 'litebd_requests_total{model="m", verdict="unchanged", original_label="shirt"}', values: 0+100x90}
      - {series: 'litebd_requests_total{model="m", verdict="unchanged", original_label="dress"}', values: 0+100x90}
      - {series: 'litebd_requests_total{model="m", verdict="purified", original_label="shirt"}', values: 0+1x29 30+40x60}
      - {series: 'litebd_requests_total{model="m", verdict="purified", original_label="dress"}', values: 0+1x29 30+12x29 390+400x30}
      - {series: 'litebd_unfamiliar_total{model="m", original_label="shirt"}', values: 0+3x29 90+80x60}
      - {series: 'litebd_unfamiliar_total{model="m", original_label="dress"}', values: 0+3x29 90+70x60}
    alert_rule_test:
      - {eval_time: 29m, alertname: TrafficDrift, exp_alerts: []}
      - {eval_time: 38m, alertname: BackdoorInUse, exp_alerts: []}
      - {eval_time: 40m, alertname: BackdoorInUse, exp_alerts: []}
      - {eval_time: 59m, alertname: BackdoorInUse, exp_alerts: []}
      - eval_time: 45m
        alertname: TrafficDrift
        exp_alerts: &drift
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: "m: traffic no longer resembles the calibration, across labels"
      - eval_time: 85m
        alertname: BackdoorInUse
        exp_alerts:
          - exp_labels: {model: m, original_label: dress, severity: critical}
            exp_annotations:
              summary: "m: answers of dress are purified far more than calibration predicts"

  # An attack that passes the defense is unfamiliar too, but on one label.
  - interval: 1m
    input_series:
      - {series: 'litebd_expected_purified_ratio{model="m"}', values: 0.01x30}
      - {series: 'litebd_witness_fitted{model="m"}', values: 1x30}
      - {series: 'litebd_requests_total{model="m", verdict="unchanged", original_label="shirt"}', values: 0+100x30}
      - {series: 'litebd_requests_total{model="m", verdict="unchanged", original_label="dress"}', values: 0+500x30}
      - {series: 'litebd_unfamiliar_total{model="m", original_label="shirt"}', values: 0+3x30}
      - {series: 'litebd_unfamiliar_total{model="m", original_label="dress"}', values: 0+400x30}
    alert_rule_test:
      - {eval_time: 29m, alertname: TrafficDrift, exp_alerts: []}

  # With no fitted witness, a new scanner shows as false alarms on every label.
  - interval: 1m
    input_series:
      - {series: 'litebd_expected_purified_ratio{model="m"}', values: 0.015x30}
      - {series: 'litebd_witness_fitted{model="m"}', values: 0x30}
      - {series: 'litebd_requests_total{model="m", verdict="unchanged", original_label="shirt"}', values: 0+100x30}
      - {series: 'litebd_requests_total{model="m", verdict="unchanged", original_label="dress"}', values: 0+100x30}
      - {series: 'litebd_requests_total{model="m", verdict="purified", original_label="shirt"}', values: 0+40x30}
      - {series: 'litebd_requests_total{model="m", verdict="purified", original_label="dress"}', values: 0+25x30}
    alert_rule_test:
      - {eval_time: 29m, alertname: TrafficDrift, exp_alerts: *drift}
      - {eval_time: 29m, alertname: BackdoorInUse, exp_alerts: []}
