groups:
  - name: litebd
    rules:
      - record: litebd:answers:increase15m
        expr: sum by (model, original_label) (increase(litebd_requests_total[15m]))
      - record: litebd:purified:increase15m
        expr: sum by (model, original_label) (increase(litebd_requests_total{verdict="purified"}[15m]))

      # Calibration predicts a share over all labels, and easily confused labels run at several times that.
      - alert: BackdoorInUse
        expr: |
          litebd:purified:increase15m / litebd:answers:increase15m
            > on (model) group_left clamp_max(8 * max by (model) (litebd_expected_purified_ratio), 0.6)
          and litebd:purified:increase15m >= 20
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }}: answers of {{ $labels.original_label }} are purified far more than calibration predicts"

      - alert: DefenseFailing
        expr: sum by (model) (increase(litebd_refusals_total{cause="defense_failed"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }}: the classifier or the defense is failing on some requests"
