litebd:
  format: 2
  name: demo
  litebd_version: 0.2.1
  rule_version: 2
  settings:
    rule: guarded
    upscaler: compact
    detector: compact
    scale:
    - 0.5
    - 0.62
    bands: 50
    enhance: unsharp
    seed: demo
    outputs: logits
    false_alarms: 0.1
    action: purify
    response: detailed
    audit_dir: null
    audit_megabytes: 100.0
  classifier:
    network:
      format: weights
      architecture: litebd:small_cnn
      arguments:
        num_classes: 10
        in_chans: 1
      custom_code: false
      imports: []
    preprocessing:
      size:
      - 28
      - 28
      channels: 1
      mean:
      - 0.0
      std:
      - 1.0
      resize: null
      interpolation: bilinear
      crop: round
  upscaler_file: upscaler.safetensors
  checksums:
    classifier/model.safetensors: 00af825b1588afa2eec5fa3b820b9fdbddc75a88af03830e25efbebbb79622f4
    upscaler.safetensors: 1da90f0cdf468ca82178bd1c86d11eb885c411592f91a26cc4fbac6d41866f4d
    detector.safetensors: 64bc70d4d0cc0d81766f5b914dcfb658715eb2bbb1598a691c5e78cb6cb3303a
    labels.json: 749c629e8bbb658575042fc80f7228bf622a0d9243c61a1e3b4c6a8939b7494c
  packages:
    torch: 2.14.1
    numpy: 2.4.6
    pillow: 13.0.0
    pydantic: 2.14.4
    pyyaml: 6.0.5
    safetensors: 0.8.0
  calibration:
    threshold: 1.82647705078125
    false_alarms: 0.1
    interval:
    - 0.0123
    - 0.2495
    images: 20
    rule_version: 2
  calibrated_for: 5aae66a4ade801ea7a319b68dd23da01217809f30f73faa152fcdc0faadbf386
