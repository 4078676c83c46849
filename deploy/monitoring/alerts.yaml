groups:
  - name: litebd
    rules:
      # A series appears with its first count, which increase() leaves out, so a new one is taken whole.
      - record: litebd:requests:increase15m
        expr: |
          sum by (model, original_label, verdict) (
            (litebd_requests_total unless last_over_time(litebd_requests_total[1h] offset 14m))
            or increase(litebd_requests_total[15m])
          )
      - record: litebd:refusals:increase15m
        expr: |
          sum by (model, cause) (
            (litebd_refusals_total unless last_over_time(litebd_refusals_total[1h] offset 14m))
            or increase(litebd_refusals_total[15m])
          )
      - record: litebd:labels_turned:increase15m
        expr: |
          sum by (model, label, turned) (
            (litebd_labels_turned_total unless last_over_time(litebd_labels_turned_total[1h] offset 14m))
            or increase(litebd_labels_turned_total[15m])
          )
      - record: litebd:unfamiliar:increase15m
        expr: |
          sum by (model, original_label) (
            (litebd_unfamiliar_total unless last_over_time(litebd_unfamiliar_total[1h] offset 14m))
            or increase(litebd_unfamiliar_total[15m])
          )
      - record: litebd:answers:increase15m
        expr: sum by (model, original_label) (litebd:requests:increase15m)
      - record: litebd:purified:increase15m
        expr: sum by (model, original_label) (litebd:requests:increase15m{verdict="purified"})

      # Drift shows as unchanged requests that the witness finds unfamiliar. With no fitted witness, only false alarms
      # can show it. An attack raises either on one label, so the label with the most is left out.
      - record: litebd:drift_signs:increase15m
        expr: |
          (litebd:unfamiliar:increase15m and on (model) litebd_witness_fitted == 1)
          or (litebd:purified:increase15m unless on (model) litebd_witness_fitted == 1)
      - record: litebd:drift_top:increase15m
        expr: topk by (model) (1, litebd:drift_signs:increase15m)
      - record: litebd:drift:increase15m
        expr: sum by (model) (litebd:drift_signs:increase15m unless on (model, original_label) litebd:drift_top:increase15m)
      - record: litebd:drift:ratio15m
        expr: |
          litebd:drift:increase15m / sum by (model) (
            (litebd:requests:increase15m{verdict="unchanged"} or (
              litebd:requests:increase15m unless on (model) litebd_witness_fitted == 1
            ))
            unless on (model, original_label) litebd:drift_top:increase15m
          )
      - record: litebd:drifting
        expr: |
          (
            (litebd:drift:ratio15m > 0.2 and on (model) litebd_witness_fitted == 1)
            or (
              litebd:drift:ratio15m > clamp_max(8 * max by (model) (litebd_expected_purified_ratio), 0.6)
              unless on (model) litebd_witness_fitted == 1
            )
          )
          and litebd:drift:increase15m >= 20

      - alert: TrafficDrift
        expr: litebd:drifting
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }}: traffic no longer resembles the calibration, across labels"

      # Drift raises false alarms, so under it a label must be purified very often to count as attacked.
      - record: litebd:drifting:least_share
        expr: |
          clamp(3 * sum by (model) (litebd:purified:increase15m) / sum by (model) (litebd:answers:increase15m), 0.4, 0.6)
          and litebd:drifting

      # Calibration predicts a share over all labels, and easily confused labels run at several times that.
      - alert: BackdoorInUse
        expr: |
          litebd:purified:increase15m / litebd:answers:increase15m
            > on (model) group_left () (
              litebd:drifting:least_share or clamp_max(8 * max by (model) (litebd_expected_purified_ratio), 0.6)
            )
          and litebd:purified:increase15m >= 20
          unless on (model) litebd:labels_turned:increase15m
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }}: answers of {{ $labels.original_label }} are purified far more than calibration predicts"

      # A multi-label model decides every label for every image, so a label's share is of all its requests.
      - alert: BackdoorInUse
        expr: |
          litebd:labels_turned:increase15m / on (model) group_left sum by (model) (litebd:answers:increase15m)
            > on (model) group_left () (
              litebd:drifting:least_share or clamp_max(2 * max by (model) (litebd_expected_purified_ratio), 0.6)
            )
          and litebd:labels_turned:increase15m >= 20
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }}: {{ $labels.label }} is turned {{ $labels.turned }} far more than calibration predicts"

      - alert: DefenseFailing
        expr: sum by (model) (litebd:refusals:increase15m{cause="defense_failed"}) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }}: the classifier or the defense is failing on some requests"
