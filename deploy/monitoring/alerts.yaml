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
      - record: litebd:answers:increase15m
        expr: sum by (model, original_label) (litebd:requests:increase15m)
      - record: litebd:purified:increase15m
        expr: sum by (model, original_label) (litebd:requests:increase15m{verdict="purified"})

      # Calibration predicts a share over all labels, and easily confused labels run at several times that.
      - alert: BackdoorInUse
        expr: |
          litebd:purified:increase15m / litebd:answers:increase15m
            > on (model) group_left clamp_max(8 * max by (model) (litebd_expected_purified_ratio), 0.6)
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
            > on (model) group_left clamp_max(2 * max by (model) (litebd_expected_purified_ratio), 0.6)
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
